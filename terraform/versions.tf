terraform {
  required_version = ">= 1.9"

  required_providers {
    external = { source = "hashicorp/external", version = "~> 2.3" }
    google   = { source = "hashicorp/google", version = "~> 7.33" }
    random   = { source = "hashicorp/random", version = "~> 3.6" }
  }
}
