data "external" "bundle" {
  program = [var.bellwire_command, "bundle", "--out", "${path.root}/.bellwire/${var.name}.zip", "--json"]
}

resource "google_storage_bucket" "source" {
  project                     = local.project
  name                        = "${var.name}-${var.region}-${data.google_project.this.number}"
  location                    = var.region
  uniform_bucket_level_access = true
  public_access_prevention    = "enforced"
  force_destroy               = true
}

# The object name is the bundle's SHA-256 hash, so only a code change redeploys the functions.
resource "google_storage_bucket_object" "bundle" {
  bucket = google_storage_bucket.source.name
  name   = "${data.external.bundle.result.sha256}.zip"
  source = "${path.root}/.bellwire/${var.name}.zip"
}

resource "google_artifact_registry_repository" "images" {
  project       = local.project
  location      = var.region
  repository_id = var.name
  format        = "DOCKER"

  cleanup_policy_dry_run = false

  cleanup_policies {
    id     = "delete-old"
    action = "DELETE"

    condition {
      tag_state  = "ANY"
      older_than = "${30 * 86400}s"
    }
  }

  # KEEP takes precedence over DELETE. Cloud Run retains an image only for a serving revision, so a rollback needs these.
  cleanup_policies {
    id     = "keep-recent"
    action = "KEEP"

    most_recent_versions {
      keep_count = 5
    }
  }
}

# In a new project, the default build service account may have no roles.
resource "google_service_account" "build" {
  project      = local.project
  account_id   = "${var.name}-build"
  display_name = "Bellwire's builds"
}

resource "google_artifact_registry_repository_iam_member" "build" {
  project    = local.project
  location   = var.region
  repository = google_artifact_registry_repository.images.repository_id
  role       = "roles/artifactregistry.writer"
  member     = google_service_account.build.member
}

resource "google_project_iam_member" "build_logs" {
  project = local.project
  role    = "roles/logging.logWriter"
  member  = google_service_account.build.member
}

# Google copies the bundle to buckets that it creates during the first build, so the role is granted on the project
# with a bucket prefix condition.
resource "google_project_iam_member" "build_source" {
  project = local.project
  role    = "roles/storage.objectViewer"
  member  = google_service_account.build.member

  condition {
    title = "Function sources"
    expression = join(" || ", [
      for prefix in ["gcf-v2-sources-", "gcf-v2-uploads-", "run-sources-", google_storage_bucket.source.name] :
      "resource.name.startsWith(\"projects/_/buckets/${prefix}\")"
    ])
  }
}
