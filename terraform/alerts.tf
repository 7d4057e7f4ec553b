locals {
  tick_log_filter       = "resource.type=\"cloud_run_revision\" AND resource.labels.service_name=\"${var.name}-tick\" AND jsonPayload.message=\"Tick\""
  notification_channels = concat(var.alert_channels, [for channel in google_monitoring_notification_channel.email : channel.name])
}

resource "google_monitoring_notification_channel" "email" {
  for_each = var.alert_emails

  project      = local.project
  display_name = "${var.name}: ${each.key}"
  type         = "email"
  labels       = { email_address = each.key }
}

resource "google_monitoring_alert_policy" "logged" {
  for_each = {
    backlog = {
      title   = "backlog is older than five minutes"
      filter  = "jsonPayload.backlog_seconds>300"
      runbook = "Read the logs of ${var.name}-deliver. If it is healthy but saturated, increase sizes.deliver.instances."
    }
    dead_letters = {
      title   = "a delivery failed permanently"
      filter  = "jsonPayload.dead_letters>0"
      runbook = "The API's /console lists each dead letter with its reason. Fix the cause, then replay it there or with `bellwire replay`."
    }
  }

  project               = local.project
  display_name          = "${var.name}: ${each.value.title}"
  combiner              = "OR"
  notification_channels = local.notification_channels

  conditions {
    display_name = each.value.title

    condition_matched_log {
      filter = "${local.tick_log_filter} AND ${each.value.filter}"
    }
  }

  alert_strategy {
    auto_close = "1800s"

    notification_rate_limit {
      period = "3600s"
    }
  }

  documentation {
    content = each.value.runbook
  }
}

resource "google_logging_metric" "ticks" {
  project = local.project
  name    = "${replace(var.name, "-", "_")}_ticks"
  filter  = local.tick_log_filter

  metric_descriptor {
    metric_kind = "DELTA"
    value_type  = "INT64"
  }
}

resource "google_monitoring_alert_policy" "missing_tick" {
  project               = local.project
  display_name          = "${var.name}: tick is not running"
  combiner              = "OR"
  notification_channels = local.notification_channels

  conditions {
    display_name = "no tick log entry for 30 minutes"

    # A metric-absence condition never fires if tick has never run. Validation is disabled because Cloud Monitoring
    # takes minutes to register a new metric.
    # A log-based metric can lag by 10 minutes. The window must exceed that lag, and so must duration, because the
    # query is true from the policy's creation until the first data point arrives.
    condition_prometheus_query_language {
      query                     = "(sum(increase(logging_googleapis_com:user_${google_logging_metric.ticks.name}{monitored_resource=\"cloud_run_revision\"}[15m])) or vector(0)) == 0"
      duration                  = "900s"
      evaluation_interval       = "60s"
      disable_metric_validation = true
    }
  }

  documentation {
    content = "Reminders may not fire, and the other alerts depend on tick's log entries. Run `bellwire doctor`, and read the logs of ${var.name}-tick."
  }

  depends_on = [module.messaging]
}
