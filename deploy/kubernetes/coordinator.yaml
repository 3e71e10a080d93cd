# Trainers and workers connect to tcp://seqfeed:5555.
apiVersion: v1
kind: Service
metadata:
  name: seqfeed
spec:
  selector: {app: seqfeed-coordinator}
  ports:
    - {name: feed, port: 5555}
    - {name: metrics, port: 9555}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: seqfeed-coordinator
spec:
  # One at a time: each worker serves the one coordinator that it reaches.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: seqfeed-coordinator}
  template:
    metadata:
      labels: {app: seqfeed-coordinator}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001  # Lets that user read the key.
        seccompProfile: {type: RuntimeDefault}
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 15
      containers:
        - name: coordinator
          image: seqfeed
          args:
            - serve
            - /data/train.toml
            - --bind=tcp://0.0.0.0:5555
            - --workers=0
            - --memory=1GiB
            - --metrics=0.0.0.0:9555
            - --key-file=/etc/seqfeed/key
          ports:
            - {name: feed, containerPort: 5555}
            - {name: metrics, containerPort: 9555}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          # Finding the files of a large job comes before listening.
          startupProbe:
            tcpSocket: {port: feed}
            periodSeconds: 1
            failureThreshold: 600
          # Not `status --wait`: that needs a worker, and workers reach only a pod that is ready.
          readinessProbe:
            tcpSocket: {port: feed}
            periodSeconds: 2
          livenessProbe:
            exec:
              command: [seqfeed, status, --timeout=10, --key-file=/etc/seqfeed/key]
            periodSeconds: 20
            timeoutSeconds: 15
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: key, mountPath: /etc/seqfeed, readOnly: true}
            - {name: data, mountPath: /data, readOnly: true}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: key
          secret: {secretName: seqfeed-key, defaultMode: 0440}
        - name: data
          persistentVolumeClaim: {claimName: seqfeed-data, readOnly: true}
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
