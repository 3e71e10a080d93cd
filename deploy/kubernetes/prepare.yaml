# Fills the shared cache before the GPUs start. Each pod takes one of 16 parts, so `completions` and
# the number in --part must be equal. Set the image as in kustomization.yaml.
apiVersion: batch/v1
kind: Job
metadata:
  name: seqfeed-prepare
spec:
  completionMode: Indexed
  completions: 16
  parallelism: 16
  template:
    spec:
      restartPolicy: OnFailure  # What a pod had finished is not done again.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: prepare
          image: seqfeed
          env:
            - name: PART
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          args:
            - prepare
            - /data/train.toml
            - --part=$(PART)/16
            - --workers=4
            - --shared-cache=/shared
            - --cache-size=4GB
          resources:
            requests: {cpu: "4", memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data, readOnly: true}
            - {name: shared, mountPath: /shared}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: seqfeed-data, readOnly: true}
        - name: shared
          persistentVolumeClaim: {claimName: seqfeed-shared}
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
