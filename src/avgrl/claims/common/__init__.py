"""Code shared by the claims: table access, decision rules and result types."""
