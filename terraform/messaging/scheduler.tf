locals {
  # A relay run starts every five minutes and overlaps the next. Two jobs alternate, because a job cannot overlap itself.
  schedules = {
    tick    = { function = "tick", cron = "* * * * *" }
    relay-a = { function = "relay", cron = "0-59/10 * * * *" }
    relay-b = { function = "relay", cron = "5-59/10 * * * *" }
  }
}

resource "google_cloud_scheduler_job" "this" {
  for_each = { for name, job in local.schedules : name => job if var.urls[job.function] != null }

  project          = var.project_id
  region           = var.region
  name             = "${var.name}-${each.key}"
  schedule         = each.value.cron
  time_zone        = "Etc/UTC"
  attempt_deadline = "${var.deadline_seconds[each.value.function]}s"

  http_target {
    http_method = "POST"
    uri         = var.urls[each.value.function]

    oidc_token {
      service_account_email = var.invoker_email
      audience              = var.urls[each.value.function]
    }
  }

  # Without retries, a failed start leaves five minutes with no relay. tick needs none, because it runs every minute.
  dynamic "retry_config" {
    for_each = each.value.function == "relay" ? [true] : []

    content {
      max_retry_duration   = "60s"
      min_backoff_duration = "5s"
      max_backoff_duration = "20s"
    }
  }
}
