variable "config" {
  description = "The function's build and service settings. `secrets` is keyed by environment variable name."
  type = object({
    project_id            = string
    project_number        = string
    region                = string
    name                  = string
    entry_point           = string
    bundle                = object({ bucket = string, name = string, generation = number })
    build_service_account = string
    docker_repository     = string
    service_account_email = string
    ingress_settings      = string
    environment_variables = map(string)
    secrets               = map(object({ secret_id = string, version = string }))

    size = object({
      instances          = number
      min_instance_count = number
      concurrency        = number
      cpu                = number
      memory_mb          = number
      timeout_seconds    = number
    })
  })
}
