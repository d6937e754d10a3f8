"""The CRDs, their validation rules and the RBAC, generated from the models in `api`."""
