resource "google_service_account" "function" {
  for_each = module.plan.functions

  project      = local.project
  account_id   = "${var.name}-${each.key}"
  display_name = "Bellwire's ${each.key} function"
}

resource "google_service_account" "invoker" {
  project      = local.project
  account_id   = "${var.name}-invoker"
  display_name = "Bellwire's wake-ups"
}

locals {
  # Built from strings so that it is known at plan time: the provider mishandles unknown environment variable values.
  invoker_email       = "${google_service_account.invoker.account_id}@${var.project_id}.iam.gserviceaccount.com"
  pubsub_agent_member = "serviceAccount:service-${data.google_project.this.number}@gcp-sa-pubsub.iam.gserviceaccount.com"
}

# Every function sends wake-ups.

resource "google_pubsub_topic_iam_member" "publisher" {
  for_each = google_service_account.function

  project = local.project
  topic   = module.messaging.topic
  role    = "roles/pubsub.publisher"
  member  = each.value.member
}

resource "google_cloud_tasks_queue_iam_member" "enqueuer" {
  for_each = google_service_account.function

  project  = local.project
  location = var.region
  name     = module.messaging.queue
  role     = "roles/cloudtasks.enqueuer"
  member   = each.value.member
}

# Creating a task requires iam.serviceAccounts.actAs on the service account in the task's OIDC token.
resource "google_service_account_iam_member" "task_creator" {
  for_each = google_service_account.function

  service_account_id = google_service_account.invoker.name
  role               = "roles/iam.serviceAccountUser"
  member             = each.value.member
}

# The FCM and Cloud SQL roles can be granted only at project level.

resource "google_project_iam_member" "fcm" {
  project = coalesce(var.fcm_project, local.project)
  role    = "roles/firebasecloudmessaging.admin"
  member  = google_service_account.function["deliver"].member
}

resource "google_project_iam_member" "cloud_sql" {
  for_each = { for name, account in google_service_account.function : name => account if var.cloud_sql }

  project = local.project
  role    = "roles/cloudsql.client"
  member  = each.value.member
}

# Requests are authorized by the IAM policy of the underlying Cloud Run service, not by the function's policy.

resource "google_cloud_run_service_iam_member" "invoker" {
  for_each = { for name, function in local.functions : name => function.name if name != "api" }

  project  = local.project
  location = var.region
  service  = each.value
  role     = "roles/run.invoker"
  member   = google_service_account.invoker.member
}

resource "google_cloud_run_service_iam_member" "public" {
  project  = local.project
  location = var.region
  service  = local.functions["api"].name
  role     = "roles/run.invoker"
  member   = "allUsers"
}

# The Pub/Sub service agent signs push tokens and forwards dead letters. Google creates it lazily, and a grant to a
# missing account fails. An agent created on request gets no default role, so this runs after the topic exists, when
# Google has had the opportunity to create it with that role.
resource "google_workload_identity_service_agent" "pubsub" {
  parent = "projects/${data.google_project.this.number}/locations/global/serviceProducers/pubsub.googleapis.com"

  depends_on = [google_pubsub_topic_iam_member.publisher]
}

resource "google_service_account_iam_member" "pubsub_agent_token_creator" {
  service_account_id = google_service_account.invoker.name
  role               = "roles/iam.serviceAccountTokenCreator"
  member             = local.pubsub_agent_member

  # Includes the propagation delay of the new service agent.
  depends_on = [terraform_data.grants]
}

resource "google_pubsub_subscription_iam_member" "pubsub_agent_subscriber" {
  project      = local.project
  subscription = module.messaging.subscription
  role         = "roles/pubsub.subscriber"
  member       = google_service_account_iam_member.pubsub_agent_token_creator.member
}

resource "google_pubsub_topic_iam_member" "pubsub_agent_publisher" {
  project = local.project
  topic   = module.messaging.dead_letter_topic
  role    = "roles/pubsub.publisher"
  member  = google_service_account_iam_member.pubsub_agent_token_creator.member
}

# A second propagation delay, because run.invoker can be granted only after the functions exist. Without it, the first
# Scheduler and Pub/Sub requests can fail with HTTP 403.
resource "terraform_data" "invoker_grants" {
  triggers_replace = {
    functions     = { for name, grant in google_cloud_run_service_iam_member.invoker : name => grant.id }
    token_creator = google_service_account_iam_member.pubsub_agent_token_creator.id
  }

  provisioner "local-exec" {
    command = "sleep ${var.iam_wait_seconds}"
  }
}
