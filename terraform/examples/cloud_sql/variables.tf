variable "project_id" {
  description = "The Google Cloud project id. Billing must be enabled."
  type        = string
}

variable "region" {
  description = "The region of the database and the functions."
  type        = string
}

variable "app_url" {
  description = "The base URL for relative links in web pushes, such as `https://app.example.com`."
  type        = string
  default     = null
}

variable "alert_emails" {
  description = "The recipients of monitoring alerts."
  type        = set(string)
  default     = []
}

variable "deletion_protection" {
  description = "Whether to prevent deletion of the database instance. Apply with false before a destroy."
  type        = bool
  default     = true
}
