output "topic" {
  description = "The resource name of the wake-up topic."
  value       = "projects/${var.project_id}/topics/${google_pubsub_topic.wake.name}"
}

output "dead_letter_topic" {
  description = "The resource name of the dead-letter topic for wake-ups."
  value       = "projects/${var.project_id}/topics/${google_pubsub_topic.dead.name}"
}

output "subscription" {
  description = "The resource name of the push subscription for `deliver`."
  value       = "projects/${var.project_id}/subscriptions/${google_pubsub_subscription.deliver.name}"
}

output "queue" {
  description = "The resource name of the Cloud Tasks queue."
  value       = "projects/${var.project_id}/locations/${var.region}/queues/${google_cloud_tasks_queue.wake.name}"
}

output "jobs" {
  description = "The resource name of each Scheduler job."
  value = {
    for key, job in google_cloud_scheduler_job.this :
    key => "projects/${var.project_id}/locations/${var.region}/jobs/${job.name}"
  }
}
