resource "google_pubsub_topic" "wake" {
  project = var.project_id
  name    = "${var.name}-wake"
}

resource "google_pubsub_subscription" "deliver" {
  project                    = var.project_id
  name                       = "${var.name}-deliver"
  topic                      = google_pubsub_topic.wake.id
  ack_deadline_seconds       = var.deadline_seconds.deliver
  message_retention_duration = "3600s"

  # By default, Google deletes a subscription after 31 days of inactivity.
  expiration_policy {
    ttl = ""
  }

  push_config {
    push_endpoint = var.urls.deliver

    oidc_token {
      service_account_email = var.invoker_email
      audience              = var.urls.deliver
    }
  }

  retry_policy {
    minimum_backoff = "1s"
    maximum_backoff = "60s"
  }

  # Dead-lettering loses no data: each tick publishes a new wake-up for overdue deliveries.
  dead_letter_policy {
    dead_letter_topic     = google_pubsub_topic.dead.id
    max_delivery_attempts = 10
  }
}

resource "google_pubsub_topic" "dead" {
  project = var.project_id
  name    = "${var.name}-dead"
}

# A topic without a subscription discards its messages.
resource "google_pubsub_subscription" "dead" {
  project                    = var.project_id
  name                       = "${var.name}-dead"
  topic                      = google_pubsub_topic.dead.id
  message_retention_duration = "86400s"

  expiration_policy {
    ttl = ""
  }
}
