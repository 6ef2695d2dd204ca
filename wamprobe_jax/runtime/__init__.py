"""What the commands share: settings, the claim on a folder, hosts, provenance and the result."""
