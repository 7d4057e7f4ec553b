output "api_url" {
  description = "The base URL of the API."
  value       = module.bellwire.api_url
}

output "service_key_secret" {
  description = "The id of the secret that stores the service key."
  value       = module.bellwire.service_key_secret
}

output "webhook_secret_secret" {
  description = "The id of the secret that stores the webhook signing secret."
  value       = module.bellwire.webhook_secret_secret
}

output "connection_name" {
  description = "The instance connection name, for the Cloud SQL proxy and connectors."
  value       = google_sql_database_instance.this.connection_name
}
