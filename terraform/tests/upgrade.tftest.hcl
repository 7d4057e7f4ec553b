mock_provider "google" {
  source = "tests/mocks"
}

mock_provider "external" {
  source = "tests/mocks"
}

variables {
  project_id       = "my-app"
  region           = "europe-west1"
  database_url     = "postgresql://app:hunter2@db.example.com/app"
  config_file      = "examples/supabase/bellwire.toml"
  bellwire_command = "tests/bellwire"
  iam_wait_seconds = 0
}

# The mock provider generates a random id on each create, so an unchanged id means that the resource was moved.
run "released_version_creates_state" {
  state_key = "upgrade"
  module { source = "./tests/released_addresses" }
}

run "upgrade_preserves_moved_resources" {
  state_key = "upgrade"

  assert {
    condition     = { for name, function in local.functions : name => function.id } == run.released_version_creates_state.function_ids
    error_message = "An upgrade must not recreate a function."
  }

  assert {
    condition = [
      google_monitoring_alert_policy.missing_tick.id,
      google_pubsub_subscription_iam_member.pubsub_agent_subscriber.id,
      google_pubsub_topic_iam_member.pubsub_agent_publisher.id,
      google_service_account_iam_member.pubsub_agent_token_creator.id,
    ] == run.released_version_creates_state.other_ids
    error_message = "An upgrade must not recreate the missing-tick policy or the Pub/Sub service agent's grants."
  }
}
