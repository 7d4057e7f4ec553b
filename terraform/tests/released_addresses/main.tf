# Test fixture: the resource addresses of version 0.1.0 that moved.tf migrates.

resource "google_cloudfunctions2_function" "this" {
  for_each = toset(["api", "deliver", "relay", "tick"])

  name     = "bellwire-${each.key}"
  location = "europe-west1"
}

resource "google_monitoring_alert_policy" "silent_tick" {
  display_name = "tick"
  combiner     = "OR"

  conditions {
    display_name = "tick"
  }
}

resource "google_pubsub_subscription_iam_member" "pubsub_acks" {
  subscription = "bellwire-deliver"
  role         = "roles/pubsub.subscriber"
  member       = "serviceAccount:agent@test"
}

resource "google_pubsub_topic_iam_member" "pubsub_forwards" {
  topic  = "bellwire-dead"
  role   = "roles/pubsub.publisher"
  member = "serviceAccount:agent@test"
}

resource "google_service_account_iam_member" "pubsub_signs" {
  service_account_id = "projects/my-app/serviceAccounts/bellwire-invoker@my-app.iam.gserviceaccount.com"
  role               = "roles/iam.serviceAccountTokenCreator"
  member             = "serviceAccount:agent@test"
}

output "function_ids" {
  description = "The id of each function."
  value       = { for name, function in google_cloudfunctions2_function.this : name => function.id }
}

output "other_ids" {
  description = "The ids of the alert policy and of the subscriber, publisher and token creator grants."
  value = [
    google_monitoring_alert_policy.silent_tick.id,
    google_pubsub_subscription_iam_member.pubsub_acks.id,
    google_pubsub_topic_iam_member.pubsub_forwards.id,
    google_service_account_iam_member.pubsub_signs.id,
  ]
}
