output "functions" {
  description = "Each function's size and `timeout_seconds`."
  value       = { for name, size in local.sizes : name => merge(size, { timeout_seconds = local.timeout_seconds[name] }) }

  precondition {
    condition     = length(local.size_errors) == 0
    error_message = join("\n", local.size_errors)
  }
}

output "database_connections" {
  description = "The maximum number of database connections for the configured sizes, reached during a deployment."
  value       = local.database_connections

  precondition {
    condition     = local.database_connections <= var.max_database_connections
    error_message = "max_database_connections is ${var.max_database_connections}, but sizes requires ${local.database_connections}: ${local.pooled_connections} pooled (instances * pool_size), doubled during a deployment, plus ${local.unpooled_connections} unpooled. Reduce instances or pool_size, or increase max_database_connections if the database has capacity."
  }
}

output "deadline_seconds" {
  description = "The Pub/Sub acknowledgement deadline or Scheduler attempt deadline of each function, in seconds."
  value       = local.deadline_seconds

  precondition {
    condition     = length(local.timing_errors) == 0
    error_message = join("\n", local.timing_errors)
  }
}

output "urls" {
  description = "Each function's URL, which is also the audience of its callers' OIDC tokens."
  value       = local.urls
}

output "environments" {
  description = "Each function's plain environment variables."
  value       = local.environments
}

output "secrets" {
  description = "The names of each function's secret environment variables."
  value = {
    for name in keys(local.sizes) : name => [for variable, readers in local.secret_readers : variable if contains(readers, name)]
  }
}
