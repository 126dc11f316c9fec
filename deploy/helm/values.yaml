image:
  # Required. Build the repository's Dockerfile, and push it to a registry of yours.
  repository: ""
  # The chart's appVersion by default.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required. Kafka's bootstrap servers.
kafka: ""

# Required. The name of your Secret that holds INORDER_DATABASE, INORDER_READ_TOKEN,
# INORDER_WRITE_TOKEN and any other secret setting, such as INORDER_KAFKA_SASL_PASSWORD.
secret: ""

# The text of a Python file that declares your streams: --set-file declaration=streams.py
# If they are in your image instead, name their module in env.INORDER_STREAMS.
declaration: ""

# Other settings, such as INORDER_NAMESPACE or INORDER_WINDOW.
env:
  INORDER_LOG_FORMAT: json

migrate:
  # For new topics. More processors or sinks than this would be idle.
  partitions: 8
  # A Secret that is laid over the first, for a role that may create tables.
  secret: ""
  resources:
    requests: {cpu: 500m, memory: 512Mi}

processor:
  replicas: 2
  resources:
    requests: {cpu: 500m, memory: 512Mi}
  autoscaling:
    enabled: false
    maxReplicas: 8
    # The lag that one replica may have. It includes the events held in the reorder window, so
    # keep it above a replica's events a second times window plus grace.
    lag: 500000

sink:
  replicas: 2
  resources:
    requests: {cpu: 500m, memory: 512Mi}
  autoscaling:
    enabled: false
    maxReplicas: 4
    lag: 200000

api:
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 256Mi}

prometheus:
  # Creates a PodMonitor for the Prometheus Operator, with these labels.
  podMonitor: false
  labels: {}
  # Where KEDA reads the lag. Autoscaling needs it, and the PodMonitor.
  url: ""

# For every pod: certificates to mount, an identity for IAM, and where to run.
volumes: []
volumeMounts: []
serviceAccountName: ""
nodeSelector: {}
tolerations: []
affinity: {}
