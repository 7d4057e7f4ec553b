output "api_url" {
  description = "The base URL of the API."
  value       = local.functions["api"].service_config[0].uri
}

output "service_key_secret" {
  description = "The id of the Secret Manager secret that stores the service key."
  value       = google_secret_manager_secret.this["BELLWIRE_SERVICE_KEY"].secret_id
}

output "webhook_secret_secret" {
  description = "The id of the Secret Manager secret that stores the webhook signing secret."
  value       = google_secret_manager_secret.this["BELLWIRE_WEBHOOK_SECRET"].secret_id
}

output "service_accounts" {
  description = "The service account e-mail address of each function."
  value       = { for name, account in google_service_account.function : name => account.email }
}

output "database_connections" {
  description = "The maximum number of database connections for the configured sizes, reached during a deployment."
  value       = module.plan.database_connections
}

output "environments" {
  description = "Each function's environment variables: `plain` values and `secret` names."
  value = {
    for name, function in local.functions : name => {
      plain  = function.service_config[0].environment_variables
      secret = toset(function.service_config[0].secret_environment_variables[*].key)
    }
  }
}
