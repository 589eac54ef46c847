global:
  scrape_interval: 5s

scrape_configs:
  - job_name: passerby
    authorization:
      credentials_file: api_key
    static_configs:
      - targets: ["detector:8000"]
