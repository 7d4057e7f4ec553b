# Resource addresses of version 0.1.0. Without these blocks, an upgrade destroys and recreates the resources.

moved {
  from = google_monitoring_alert_policy.silent_tick
  to   = google_monitoring_alert_policy.missing_tick
}

moved {
  from = google_pubsub_subscription_iam_member.pubsub_acks
  to   = google_pubsub_subscription_iam_member.pubsub_agent_subscriber
}

moved {
  from = google_pubsub_topic_iam_member.pubsub_forwards
  to   = google_pubsub_topic_iam_member.pubsub_agent_publisher
}

moved {
  from = google_service_account_iam_member.pubsub_signs
  to   = google_service_account_iam_member.pubsub_agent_token_creator
}

moved {
  from = google_cloudfunctions2_function.this["deliver"]
  to   = module.first_function.google_cloudfunctions2_function.this
}

moved {
  from = google_cloudfunctions2_function.this["api"]
  to   = module.other_functions["api"].google_cloudfunctions2_function.this
}

moved {
  from = google_cloudfunctions2_function.this["relay"]
  to   = module.other_functions["relay"].google_cloudfunctions2_function.this
}

moved {
  from = google_cloudfunctions2_function.this["tick"]
  to   = module.other_functions["tick"].google_cloudfunctions2_function.this
}
