global:
  scrape_interval: 5s

scrape_configs:
  - job_name: passerby
    authorization:
      credentials_file: api_key
    dns_sd_configs:  # One target for each container with this alias.
      - {names: [detector], type: A, port: 8000, refresh_interval: 5s}
