# Waits for IAM propagation. A build or container startup that lacks one of these grants fails the apply.
resource "terraform_data" "grants" {
  triggers_replace = [
    google_artifact_registry_repository_iam_member.build.id,
    google_project_iam_member.build_logs.id,
    google_project_iam_member.build_source.id,
    google_project_iam_member.fcm.id,
    google_workload_identity_service_agent.pubsub.id,
    [for grant in google_cloud_tasks_queue_iam_member.enqueuer : grant.id],
    [for grant in google_project_iam_member.cloud_sql : grant.id],
    [for grant in google_pubsub_topic_iam_member.publisher : grant.id],
    [for grant in google_secret_manager_secret_iam_member.reader : grant.id],
    [for grant in google_service_account_iam_member.task_creator : grant.id],
  ]

  provisioner "local-exec" {
    command = "sleep ${var.iam_wait_seconds}"
  }
}

locals {
  function_configs = { for name, size in module.plan.functions : name => {
    project_id            = local.project
    project_number        = data.google_project.this.number
    region                = var.region
    name                  = "${var.name}-${name}"
    entry_point           = name
    build_service_account = google_service_account.build.name
    docker_repository     = google_artifact_registry_repository.images.id
    service_account_email = google_service_account.function[name].email
    ingress_settings      = name == "api" ? "ALLOW_ALL" : "ALLOW_INTERNAL_ONLY"
    environment_variables = module.plan.environments[name]
    size                  = size

    bundle = {
      bucket     = google_storage_bucket_object.bundle.bucket
      name       = google_storage_bucket_object.bundle.name
      generation = google_storage_bucket_object.bundle.generation
    }

    secrets = { for variable in module.plan.secrets[name] : variable => {
      secret_id = google_secret_manager_secret.this[variable].secret_id
      version   = google_secret_manager_secret_version.this[variable].version
    } }
  } }

  functions = merge(
    { deliver = module.first_function.function },
    { for name, instance in module.other_functions : name => instance.function },
  )
}

# The first function in a project and region creates the gcf-v2-sources bucket. Concurrent creates fail with HTTP 409,
# which the provider does not retry, so deliver is deployed before the others.
module "first_function" {
  source = "./function"

  config     = local.function_configs.deliver
  depends_on = [terraform_data.grants, terraform_data.migration]
}

module "other_functions" {
  source   = "./function"
  for_each = setsubtract(keys(module.plan.functions), ["deliver"])

  config     = local.function_configs[each.key]
  depends_on = [module.first_function]
}
