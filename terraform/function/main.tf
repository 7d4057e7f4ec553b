resource "google_cloudfunctions2_function" "this" {
  project  = var.config.project_id
  location = var.config.region
  name     = var.config.name

  build_config {
    runtime           = "python313"
    entry_point       = var.config.entry_point
    service_account   = var.config.build_service_account
    docker_repository = var.config.docker_repository

    source {
      # Without generation, an update sends the new object name with the generation of Google's copy of the old object.
      storage_source {
        bucket     = var.config.bundle.bucket
        object     = var.config.bundle.name
        generation = var.config.bundle.generation
      }
    }
  }

  service_config {
    service_account_email            = var.config.service_account_email
    ingress_settings                 = var.config.ingress_settings
    available_cpu                    = tostring(var.config.size.cpu)
    available_memory                 = var.config.size.memory_mb % 1024 == 0 ? "${var.config.size.memory_mb / 1024}Gi" : "${var.config.size.memory_mb}Mi"
    min_instance_count               = var.config.size.min_instance_count
    max_instance_count               = var.config.size.instances
    max_instance_request_concurrency = var.config.size.concurrency
    timeout_seconds                  = var.config.size.timeout_seconds
    environment_variables            = var.config.environment_variables

    # Secret versions are pinned, so that a new value deploys a new revision.
    dynamic "secret_environment_variables" {
      for_each = var.config.secrets
      iterator = secret

      content {
        key        = secret.key
        project_id = var.config.project_number
        secret     = secret.value.secret_id
        version    = secret.value.version
      }
    }
  }
}
