variable "project_id" {
  description = "The Google Cloud project id."
  type        = string
}

variable "region" {
  description = "The region of the queue and the Scheduler jobs."
  type        = string
}

variable "name" {
  description = "The prefix of every resource name."
  type        = string
  default     = "bellwire"
}

variable "queue_suffix" {
  description = "The suffix of the queue name. Google reserves a deleted queue's name for days."
  type        = string
}

variable "urls" {
  description = "The URL of each function. If `relay` is null, no relay jobs are created."
  type        = object({ deliver = string, tick = string, relay = optional(string) })
}

variable "invoker_email" {
  description = "The e-mail address of the service account in each wake-up's OIDC token."
  type        = string
}

variable "deadline_seconds" {
  description = "The acknowledgement or attempt deadline of each function, in seconds."
  type        = object({ deliver = number, tick = number, relay = number })
}
