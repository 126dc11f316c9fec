{{- $worker := dict "port" 9100 "arguments" (list "--metrics-host" "0.0.0.0" "--metrics-port" 9100) }}
{{- $api := dict "port" 8000 "arguments" (list "--host" "0.0.0.0" "--port" 8000) }}
{{- range $component, $server := dict "processor" $worker "sink" $worker "api" $api }}
{{- $own := index $.Values $component }}
{{- $deployment := merge (dict "root" $ "component" $component) $server }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "inorder.name" $deployment }}
  labels: {{- include "inorder.labels" $deployment | nindent 4 }}
spec:
  {{- if not (dig "autoscaling" "enabled" false $own) }}
  replicas: {{ $own.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "inorder.labels" $deployment | nindent 6 }}
  template: {{- include "inorder.pod" $deployment | nindent 4 }}
{{- end }}
