locals {
  max_connections = 100
}

resource "google_project_service" "sqladmin" {
  project            = var.project_id
  service            = "sqladmin.googleapis.com"
  disable_on_destroy = false
}

resource "google_sql_database_instance" "this" {
  project             = google_project_service.sqladmin.project
  name                = "bellwire"
  region              = var.region
  database_version    = "POSTGRES_18"
  deletion_protection = var.deletion_protection

  settings {
    # The default edition has no small tiers.
    edition = "ENTERPRISE"
    tier    = "db-g1-small"

    # No network is authorized, so only connectors with IAM permission can connect.
    ip_configuration {
      ipv4_enabled = true
      ssl_mode     = "ENCRYPTED_ONLY"
    }

    backup_configuration {
      enabled = true
    }

    database_flags {
      name  = "max_connections"
      value = local.max_connections
    }
  }
}

# Postgres cannot drop a database in use or a role that owns tables. Deleting the instance deletes both.
resource "google_sql_database" "app" {
  project         = var.project_id
  instance        = google_sql_database_instance.this.name
  name            = "app"
  deletion_policy = "ABANDON"
}

resource "google_sql_user" "bellwire" {
  project         = var.project_id
  instance        = google_sql_database_instance.this.name
  name            = "bellwire"
  password        = random_password.database.result
  deletion_policy = "ABANDON"
}

resource "random_password" "database" {
  length  = 32
  special = false
}
