mock_provider "google" {
  source = "../../tests/mocks"
}

mock_provider "external" {
  source = "../../tests/mocks"
}

variables {
  project_id = "my-app"
  region     = "europe-west1"
}

run "instance_restricts_access_and_reserves_app_connections" {
  command = plan

  assert {
    condition     = module.bellwire.database_connections <= one(google_sql_database_instance.this.settings[0].database_flags).value / 2
    error_message = "database_connections must be at most half of max_connections."
  }

  assert {
    condition = alltrue([for ip in google_sql_database_instance.this.settings[0].ip_configuration :
      length(ip.authorized_networks) == 0 && ip.ssl_mode == "ENCRYPTED_ONLY"
    ]) && google_sql_database_instance.this.deletion_protection
    error_message = "The instance must have no authorized networks, require TLS and enable deletion_protection."
  }

  assert {
    condition     = length(module.bellwire.environments) == 4 && alltrue([for environment in module.bellwire.environments : contains(environment.secret, "BELLWIRE_DATABASE_URL")])
    error_message = "Each function must read the URL from Secret Manager."
  }

  assert {
    condition     = module.bellwire.environments.api.plain.BELLWIRE_FIREBASE_PROJECT == "my-app"
    error_message = "BELLWIRE_FIREBASE_PROJECT must equal project_id."
  }
}
