resource "google_cloud_tasks_queue" "wake" {
  project  = var.project_id
  location = var.region
  name     = "${var.name}-${var.queue_suffix}"

  # If a task exhausts max_attempts, the next tick reschedules its work.
  retry_config {
    max_attempts  = 10
    min_backoff   = "1s"
    max_backoff   = "60s"
    max_doublings = 6
  }
}
