# Bellwire on an existing database: Supabase or any other Postgres.

terraform {
  required_version = ">= 1.9"

  required_providers {
    external = { source = "hashicorp/external", version = "~> 2.3" }
    google   = { source = "hashicorp/google", version = "~> 7.33" }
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

  database_url       = var.database_url
  relay_database_url = var.relay_database_url
  database_ca        = var.database_ca_file == null ? null : file(var.database_ca_file)

  auth                = { supabase_url = var.supabase_url }
  supabase_jwt_secret = var.supabase_jwt_secret
}
