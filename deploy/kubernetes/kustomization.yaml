# The pods also need two PersistentVolumeClaims: seqfeed-data, with train.toml and its data, and
# seqfeed-shared, which all may write to. prepare.yaml is applied by itself, and is not needed.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [coordinator.yaml, workers.yaml]
images:
  # Built from deploy/docker/Dockerfile. Set newName to where you pushed it.
  - {name: seqfeed, newName: seqfeed, newTag: latest}
secretGenerator:
  # From `seqfeed keygen deploy/kubernetes/key`. Trainers' pods mount the same secret.
  - name: seqfeed-key
    files: [key]
    options: {disableNameSuffixHash: true}
