{{- $arguments := list "--partitions" (int .Values.migrate.partitions) }}
{{- $job := dict "root" . "component" "migrate" "arguments" $arguments }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "inorder.name" $job }}
  labels: {{- include "inorder.labels" $job | nindent 4 }}
  annotations:
    # A refusal fails the release before any running pod is touched. The Job stays, for its log.
    helm.sh/hook: pre-install,pre-upgrade,pre-rollback
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  backoffLimit: 2
  template: {{- include "inorder.pod" $job | nindent 4 }}
