# Bellwire on a new Cloud SQL instance, for users who sign in with this project's Firebase Authentication.

terraform {
  required_version = ">= 1.9"

  required_providers {
    external = { source = "hashicorp/external", version = "~> 2.3" }
    google   = { source = "hashicorp/google", version = "~> 7.33" }
    random   = { source = "hashicorp/random", version = "~> 3.6" }
  }
}

provider "google" {
  project = var.project_id
}

module "bellwire" {
  source = "../.."

  project_id   = var.project_id
  region       = var.region
  config_file  = "${path.module}/bellwire.toml"
  alert_emails = var.alert_emails
  app_url      = var.app_url
  auth         = { firebase_project = var.project_id }

  cloud_sql                = true
  max_database_connections = local.max_connections / 2 # The other half is reserved for the app.
  database_url = format(
    "postgresql://%s:%s@/%s?host=/cloudsql/%s",
    google_sql_user.bellwire.name,
    random_password.database.result,
    google_sql_database.app.name,
    google_sql_database_instance.this.connection_name,
  )
}
