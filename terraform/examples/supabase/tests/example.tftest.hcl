mock_provider "google" {
  source = "../../tests/mocks"
}

mock_provider "external" {
  source = "../../tests/mocks"
}

variables {
  project_id   = "my-app"
  region       = "europe-west1"
  database_url = "postgres://postgres.ref:hunter2@pooler.example.com:6543/postgres"
}

run "generic_postgres_requires_only_database_url" {
  command = plan

  assert {
    condition     = module.bellwire.environments.api.secret == toset(["BELLWIRE_DATABASE_URL", "BELLWIRE_SERVICE_KEY"]) && !contains(keys(module.bellwire.environments.api.plain), "BELLWIRE_SUPABASE_URL")
    error_message = "Without supabase_url, the API must accept only the service key."
  }
}

run "supabase_inputs_configure_api_and_relay" {
  command = plan

  variables {
    relay_database_url  = "postgres://postgres.ref:hunter2@pooler.example.com:5432/postgres"
    database_ca_file    = "tests/ca.txt"
    supabase_url        = "https://ref.supabase.co"
    supabase_jwt_secret = "hunter2-hunter2-hunter2-hunter2-hunter2"
  }

  assert {
    condition     = module.bellwire.environments.api.plain.BELLWIRE_SUPABASE_URL == "https://ref.supabase.co"
    error_message = "BELLWIRE_SUPABASE_URL must equal supabase_url."
  }

  assert {
    condition     = [for name, environment in module.bellwire.environments : name if contains(environment.secret, "BELLWIRE_SUPABASE_JWT_SECRET")] == ["api"]
    error_message = "Only api may read the JWT secret."
  }

  assert {
    condition     = [for name, environment in module.bellwire.environments : name if contains(environment.secret, "BELLWIRE_RELAY_DATABASE_URL")] == ["relay"]
    error_message = "Only relay may read BELLWIRE_RELAY_DATABASE_URL."
  }

  assert {
    condition     = alltrue([for environment in module.bellwire.environments : environment.plain.BELLWIRE_DATABASE_CA == file(var.database_ca_file)])
    error_message = "Each function's BELLWIRE_DATABASE_CA must equal the contents of database_ca_file."
  }

  assert {
    condition     = !strcontains(jsonencode(module.bellwire.environments), "hunter2")
    error_message = "No password may be in a plain variable."
  }
}
