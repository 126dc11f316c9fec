{{- if .Values.prometheus.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{ toJson .Values.prometheus.labels }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: inorder
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  podMetricsEndpoints:
    - port: http
      authorization:
        credentials: {name: {{ .Values.secret | quote }}, key: INORDER_READ_TOKEN}
      relabelings:
        # The example alerts look for jobs that start with "inorder".
        - {targetLabel: job, replacement: inorder/{{ .Release.Namespace }}/{{ .Release.Name }}}
{{- end }}
