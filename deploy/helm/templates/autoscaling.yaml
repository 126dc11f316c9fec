{{- range $component := list "processor" "sink" }}
{{- $own := index $.Values $component }}
{{- if $own.autoscaling.enabled }}
{{- if not (and $.Values.prometheus.podMonitor $.Values.prometheus.url) }}
{{- fail "Autoscaling reads the lag from Prometheus; set prometheus.podMonitor and prometheus.url." }}
{{- end }}
{{- $workers := dict "root" $ "component" $component }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ include "inorder.name" $workers }}
  labels: {{- include "inorder.labels" $workers | nindent 4 }}
spec:
  scaleTargetRef:
    name: {{ include "inorder.name" $workers }}
  minReplicaCount: {{ $own.replicas }}
  maxReplicaCount: {{ $own.autoscaling.maxReplicas }}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ $.Values.prometheus.url | quote }}
        # Every replica of the API reports the whole lag.
        query: >-
          sum(max by (stream) (inorder_lag_records{stage="{{ $component }}",
          job="inorder/{{ $.Release.Namespace }}/{{ $.Release.Name }}"}))
        threshold: {{ int $own.autoscaling.lag | quote }}
        # An unknown lag leaves the replicas as they are.
        ignoreNullValues: "false"
{{- end }}
{{- end }}
