{{- $api := dict "root" . "component" "api" }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "inorder.name" $api }}
  labels: {{- include "inorder.labels" $api | nindent 4 }}
spec:
  selector: {{- include "inorder.labels" $api | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
