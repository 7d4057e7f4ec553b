# The provider validates the format of these attributes where other resources use them.
mock_resource "google_service_account" {
  defaults = {
    member = "serviceAccount:account@test"
    name   = "projects/my-app/serviceAccounts/account@my-app.iam.gserviceaccount.com"
  }
}

mock_resource "google_storage_bucket_object" {
  defaults = { generation = 1700000000000001 }
}
