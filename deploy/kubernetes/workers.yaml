# Workers may come and go at any time. Each pod has a cache of its own, and copies into it what the
# others have put into the shared one. For an object store, give its URL in place of /shared.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: seqfeed-workers
spec:
  selector:
    matchLabels: {app: seqfeed-worker}
  template:
    metadata:
      labels: {app: seqfeed-worker}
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
        # No probe: it takes no connections, and replaces its own workers when they die or stall.
        - name: workers
          image: seqfeed
          args:
            - worker
            - tcp://seqfeed:5555
            - --workers=4
            - --shared-cache=/shared
            - --key-file=/etc/seqfeed/key
          resources:
            requests: {cpu: "4", memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: key, mountPath: /etc/seqfeed, readOnly: true}
            - {name: data, mountPath: /data, readOnly: true}
            - {name: shared, mountPath: /shared}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: key
          secret: {secretName: seqfeed-key, defaultMode: 0440}
        - name: data
          persistentVolumeClaim: {claimName: seqfeed-data, readOnly: true}
        - name: shared
          persistentVolumeClaim: {claimName: seqfeed-shared}
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: seqfeed-workers
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: seqfeed-workers}
  minReplicas: 2
  maxReplicas: 16
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
  behavior:
    # A pod that fills its cache is busy too, which must not call for more pods.
    scaleUp: {stabilizationWindowSeconds: 600}
    scaleDown: {stabilizationWindowSeconds: 600}
