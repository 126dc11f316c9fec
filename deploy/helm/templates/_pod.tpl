{{/* Each of these takes a dictionary of the root context and a component's name. */}}

{{- define "inorder.name" -}}
{{ .root.Release.Name }}-{{ .component }}
{{- end }}

{{- define "inorder.labels" -}}
app.kubernetes.io/name: inorder
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{/* A pod template. It also takes the command's arguments and, for a server, its port. */}}
{{- define "inorder.pod" -}}
{{- $values := .root.Values -}}
{{- $own := index $values .component -}}
{{- $env := deepCopy $values.env -}}
{{- $_ := set $env "INORDER_KAFKA" (required "Set kafka to its host:port." $values.kafka) -}}
{{- if $values.declaration -}}
{{- $_ := set $env "INORDER_STREAMS" "/etc/inorder/streams.py" -}}
{{- end -}}
metadata:
  labels: {{- include "inorder.labels" . | nindent 4 }}
  {{- with $values.declaration }}
  # In the pod rather than in a ConfigMap, so that each pod keeps the declaration of its own
  # revision, and the hook has it before anything else exists.
  annotations:
    inorder/declaration: {{ toJson . }}
  {{- end }}
spec:
  {{- if not .port }}
  restartPolicy: Never
  {{- end }}
  # A Service called inorder-kafka would otherwise set INORDER_KAFKA_PORT.
  enableServiceLinks: false
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  {{- range $key := list "serviceAccountName" "nodeSelector" "tolerations" "affinity" }}
  {{- with index $values $key }}
  {{ $key }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  imagePullSecrets: {{ toJson $values.image.pullSecrets }}
  containers:
    - name: {{ .component }}
      {{- $repository := required "Set image.repository to your image." $values.image.repository }}
      image: {{ printf "%s:%v" $repository ($values.image.tag | default .root.Chart.AppVersion) | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      command: {{ concat (list "inorder" .component) .arguments | toStrings | toJson }}
      envFrom:
        - secretRef: {name: {{ required "Set secret to the name of your Secret." $values.secret | quote }}}
        {{- with $own.secret }}
        - secretRef: {name: {{ quote . }}}
        {{- end }}
      env:
        {{- range $name, $value := $env }}
        - name: {{ quote $name }}
          {{- /* toJson, because a large number would be printed with an exponent. */}}
          value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
        {{- end }}
      resources: {{ toJson $own.resources }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      {{- with .port }}
      ports:
        - {name: http, containerPort: {{ . }}}
      startupProbe:
        httpGet: {path: /healthz, port: http}
        periodSeconds: 2
        failureThreshold: 60
      livenessProbe:
        httpGet: {path: /healthz, port: http}
        timeoutSeconds: 5
      readinessProbe:
        httpGet: {path: /readyz, port: http}
        periodSeconds: 5
        timeoutSeconds: 5
      {{- end }}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        {{- if $values.declaration }}
        - {name: declaration, mountPath: /etc/inorder, readOnly: true}
        {{- end }}
        {{- range $values.volumeMounts }}
        - {{ toJson . }}
        {{- end }}
  volumes:
    - {name: tmp, emptyDir: {}}
    {{- if $values.declaration }}
    - name: declaration
      downwardAPI:
        items:
          - path: streams.py
            fieldRef: {fieldPath: "metadata.annotations['inorder/declaration']"}
    {{- end }}
    {{- range $values.volumes }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
