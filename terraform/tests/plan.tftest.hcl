variables {
  project_id     = "my-app"
  project_number = "123456789012"
  region         = "europe-west1"
  topic          = "topic"
  queue          = "queue"
  invoker_email  = "invoker"
}

run "connections_at_limit_are_accepted" {
  command = plan
  module { source = "./plan" }
  variables { max_database_connections = 49 }

  assert {
    condition     = output.database_connections == 49
    error_message = "database_connections must be 49 for the default sizes."
  }
}

run "connections_above_limit_are_rejected" {
  command = plan
  module { source = "./plan" }
  variables { max_database_connections = 48 }
  expect_failures = [output.database_connections]
}

run "sizes_rejects_instances_above_connection_limit" {
  command = plan
  module { source = "./plan" }
  variables { sizes = { api = { instances = 10 } } }
  expect_failures = [output.database_connections]
}

run "sizes_rejects_unknown_function" {
  command = plan
  module { source = "./plan" }
  variables { sizes = { delivery = { instances = 1 } } }
  expect_failures = [var.sizes]
}

run "sizes_rejects_unknown_attribute" {
  command = plan
  module { source = "./plan" }
  variables { sizes = { api = { instance = 1 } } }
  expect_failures = [var.sizes]
}

run "sizes_rejects_zero_instances" {
  command = plan
  module { source = "./plan" }
  variables { sizes = { api = { instances = 0 } } }
  expect_failures = [var.sizes]
}

run "sizes_rejects_negative_min_instance_count" {
  command = plan
  module { source = "./plan" }
  variables { sizes = { deliver = { min_instance_count = -1 } } }
  expect_failures = [var.sizes]
}

run "sizes_rejects_min_instance_count_above_instances" {
  command = plan
  module { source = "./plan" }
  variables { sizes = { deliver = { min_instance_count = 3 } } }
  expect_failures = [output.functions]
}

run "sizes_rejects_concurrency_with_fractional_cpu" {
  command = plan
  module { source = "./plan" }
  variables { sizes = { deliver = { cpu = 0.5 } } }
  expect_failures = [output.functions]
}

run "sizes_rejects_single_relay_instance" {
  command = plan
  module { source = "./plan" }
  variables { sizes = { relay = { instances = 1 } } }
  expect_failures = [output.functions]
}

run "sizes_rejects_memory_below_minimum" {
  command = plan
  module { source = "./plan" }
  variables { sizes = { tick = { memory_mb = 128 } } }
  expect_failures = [output.functions]
}

run "sizes_rejects_memory_above_cpu_maximum" {
  command = plan
  module { source = "./plan" }
  variables { sizes = { relay = { memory_mb = 1024 } } }
  expect_failures = [output.functions]
}

run "settings_rejects_budget_equal_to_lease" {
  command = plan
  module { source = "./plan" }
  variables { settings = { BELLWIRE_BUDGET_SECONDS = 55 } }
  expect_failures = [output.deadline_seconds]
}

run "settings_rejects_lease_above_request_deadline" {
  command = plan
  module { source = "./plan" }
  variables { settings = { BELLWIRE_LEASE_SECONDS = 400 } }
  expect_failures = [output.deadline_seconds]
}

run "settings_rejects_relay_runs_without_overlap" {
  command = plan
  module { source = "./plan" }
  variables { settings = { BELLWIRE_RELAY_SHIFT_SECONDS = 300 } }
  expect_failures = [output.deadline_seconds]
}

run "settings_rejects_relay_run_above_job_interval" {
  command = plan
  module { source = "./plan" }
  variables { settings = { BELLWIRE_RELAY_SHIFT_SECONDS = 531 } }
  expect_failures = [output.deadline_seconds]
}

run "settings_rejects_duration_with_unit" {
  command = plan
  module { source = "./plan" }
  variables { settings = { BELLWIRE_LEASE_SECONDS = "1m" } }
  expect_failures = [var.settings]
}

run "settings_rejects_key_without_prefix" {
  command = plan
  module { source = "./plan" }
  variables { settings = { BADGE = false } }
  expect_failures = [var.settings]
}

run "settings_rejects_secret_name" {
  command = plan
  module { source = "./plan" }
  variables { settings = { BELLWIRE_MAIL_KEY = "x" } }
  expect_failures = [var.settings]
}

run "settings_rejects_url_with_password" {
  command = plan
  module { source = "./plan" }
  variables { settings = { BELLWIRE_MAIL_URL = "smtp://me:hunter2@mail.test" } }
  expect_failures = [var.settings]
}

run "settings_rejects_reserved_name" {
  command = plan
  module { source = "./plan" }
  variables { settings = { BELLWIRE_DATABASE_POOL_SIZE = 99 } }
  expect_failures = [var.settings]
}

run "auth_rejects_unknown_key" {
  command = plan
  module { source = "./plan" }
  variables { auth = { supabase = "https://ref.supabase.co" } }
  expect_failures = [var.auth]
}

run "auth_rejects_http_url" {
  command = plan
  module { source = "./plan" }
  variables { auth = { supabase_url = "http://ref.supabase.co" } }
  expect_failures = [var.auth]
}

run "auth_rejects_required_claims_that_are_not_json" {
  command = plan
  module { source = "./plan" }
  variables { auth = { required_claims = "aal=aal2" } }
  expect_failures = [var.auth]
}

run "auth_rejects_issuer_without_audience" {
  command = plan
  module { source = "./plan" }
  variables { auth = { oidc_issuer = "https://id.test" } }
  expect_failures = [var.auth]
}
