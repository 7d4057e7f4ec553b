output "function" {
  description = "The function resource."
  value       = google_cloudfunctions2_function.this
}
