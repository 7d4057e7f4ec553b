# Computes and cross-validates sizes, deadlines and environments. This module uses no provider.
terraform {
  required_version = ">= 1.9"
}
