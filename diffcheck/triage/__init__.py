"""From a failing verdict to a finding: confirmed, shrunk, explained and told from others."""
