# Needs a Secret named clipshift: see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: clipshift
resources: [api.yaml, worker.yaml, redis.yaml]
labels:
  - pairs: { app.kubernetes.io/name: clipshift }
    includeSelectors: true
configMapGenerator:
  - name: clipshift
    literals:
      - CLIPSHIFT_HOST=0.0.0.0
      - CLIPSHIFT_DEVICE=cuda
      - CLIPSHIFT_BATCH_SIZE=128
# Point these at the images that you built and pushed.
images:
  - { name: clipshift-api, newName: clipshift, newTag: latest }
  - { name: clipshift-worker, newName: clipshift, newTag: cuda }
