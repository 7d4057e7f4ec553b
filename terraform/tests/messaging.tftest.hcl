mock_provider "google" {}

variables {
  project_id       = "my-app"
  region           = "europe-west1"
  queue_suffix     = "wake"
  invoker_email    = "invoker@my-app.iam.gserviceaccount.com"
  deadline_seconds = { deliver = 60, tick = 60, relay = 400 }
  urls             = { deliver = "https://deliver.test", tick = "https://tick.test", relay = "https://relay.test" }
}

run "wakeups_use_oidc_token_with_target_audience" {
  module {
    source = "./messaging"
  }

  assert {
    condition = alltrue([for push in google_pubsub_subscription.deliver.push_config :
      push.push_endpoint == var.urls.deliver && push.oidc_token[0].audience == var.urls.deliver && push.oidc_token[0].service_account_email == var.invoker_email
    ])
    error_message = "The push subscription must call deliver with an OIDC token for invoker_email."
  }

  assert {
    condition = [for job in google_cloud_scheduler_job.this : job.http_target[0].uri
      if job.http_target[0].oidc_token[0].audience == job.http_target[0].uri && job.http_target[0].oidc_token[0].service_account_email == var.invoker_email
    ] == [var.urls.relay, var.urls.relay, var.urls.tick]
    error_message = "Each Scheduler job must call its function with an OIDC token for invoker_email."
  }

  assert {
    condition     = [for job in google_cloud_scheduler_job.this : "${job.schedule} ${job.attempt_deadline}"] == ["0-59/10 * * * * 400s", "5-59/10 * * * * 400s", "* * * * * 60s"]
    error_message = "The relay jobs must alternate, and the tick job must run every minute."
  }

  assert {
    condition     = google_pubsub_subscription.deliver.expiration_policy[0].ttl == "" && google_pubsub_subscription.dead.expiration_policy[0].ttl == ""
    error_message = "A subscription must never expire."
  }

  assert {
    condition     = google_pubsub_subscription.deliver.dead_letter_policy[0].dead_letter_topic == google_pubsub_subscription.dead.topic
    error_message = "The dead-letter topic must have a subscription."
  }
}
