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

# Each run applies one target to an empty state. Any other resource that then exists is a dependency of the target.

run "first_function_depends_on_migration_grants_and_apis" {
  state_key = "first_function"
  plan_options { target = [module.first_function] }

  assert {
    condition     = terraform_data.migration.triggers_replace.code == "c0ffee" && terraform_data.migration.triggers_replace.config == filesha256(var.config_file)
    error_message = "The functions must depend on a migration triggered by the bundle hash and the config_file hash."
  }

  assert {
    condition     = terraform_data.grants.id != "" && length(google_project_service.this) == 15
    error_message = "The functions must depend on their IAM grants and on all 15 APIs."
  }
}

run "other_functions_exclude_deliver" {
  state_key = "other_functions"
  plan_options { target = [module.other_functions] }

  assert {
    condition     = keys(module.other_functions) == ["api", "relay", "tick"]
    error_message = "other_functions must contain every function except deliver."
  }
}

# A separate untargeted plan, because Terraform 1.15 panics if an assertion references a module that was not targeted.
# If the previous run did not create deliver, its id is unknown and this run fails with "Unknown condition value".
run "other_functions_depend_on_first_function" {
  command   = plan
  state_key = "other_functions"

  assert {
    condition     = module.first_function.function.id != ""
    error_message = "api, relay and tick must be created after deliver, whose creation makes the gcf-v2-sources bucket."
  }
}

run "pubsub_grants_depend_on_service_agent" {
  state_key = "pubsub_grants"
  plan_options { target = [google_service_account_iam_member.pubsub_agent_token_creator] }

  assert {
    condition     = google_workload_identity_service_agent.pubsub.parent == "projects/123456789012/locations/global/serviceProducers/pubsub.googleapis.com"
    error_message = "The Pub/Sub service agent must be created before it is granted a role."
  }

  assert {
    condition     = contains(terraform_data.grants.triggers_replace, google_workload_identity_service_agent.pubsub.id)
    error_message = "The IAM propagation delay must elapse between the service agent's creation and its grants."
  }
}

run "scheduler_jobs_depend_on_invoker_grant_delay" {
  state_key = "scheduler_jobs"
  plan_options { target = [module.messaging.google_cloud_scheduler_job.this] }

  assert {
    condition     = terraform_data.invoker_grants.triggers_replace.functions == { for name in ["deliver", "relay", "tick"] : name => google_cloud_run_service_iam_member.invoker[name].id }
    error_message = "The Scheduler jobs must be created after the run.invoker grants have propagated."
  }
}

run "subscription_depends_on_invoker_grant_delay" {
  state_key = "subscription"
  plan_options { target = [module.messaging.google_pubsub_subscription.deliver] }

  assert {
    condition     = terraform_data.invoker_grants.triggers_replace.token_creator == google_service_account_iam_member.pubsub_agent_token_creator.id
    error_message = "The push subscription must be created after the token creator grant has propagated."
  }
}
