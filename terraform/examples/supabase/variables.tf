variable "project_id" {
  description = "The Google Cloud project id. Billing must be enabled."
  type        = string
}

variable "region" {
  description = "The region nearest the database."
  type        = string
}

variable "app_url" {
  description = "The base URL for relative links in web pushes, such as `https://app.example.com`."
  type        = string
  default     = null
}

variable "alert_emails" {
  description = "The recipients of monitoring alerts."
  type        = set(string)
  default     = []
}

variable "database_url" {
  description = "The Postgres URL. On Supabase, use the transaction pooler (port 6543): the direct host has no IPv4 address."
  type        = string
  sensitive   = true
}

variable "relay_database_url" {
  description = "A URL that supports LISTEN, if `database_url` does not. On Supabase, use the session pooler (port 5432)."
  type        = string
  default     = null
  sensitive   = true
}

variable "database_ca_file" {
  description = "The path of the database's root certificate, if the authority is private. Download Supabase's from its dashboard."
  type        = string
  default     = null
}

variable "supabase_url" {
  description = "https://REF.supabase.co, to accept that project's user tokens. For another issuer, change `auth` in main.tf."
  type        = string
  default     = null
}

variable "supabase_jwt_secret" {
  description = "The JWT secret of a Supabase project that signs tokens with HS256."
  type        = string
  default     = null
  sensitive   = true
}
