# For KubeRay 1.7. Put in your image (docker/Dockerfile) and your bucket, and make the secret:
#   kubectl create secret generic vda-storage --from-env-file=storage.env    # AWS_ACCESS_KEY_ID and the rest
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: vda
spec:
  entrypoint: >-
    python -m vda_dist train
    source=s3://BUCKET/kinetics target=s3://BUCKET/drone cache=s3://BUCKET/cache output=s3://BUCKET/runs/drone
    'cluster.workers=[4,8]' cluster.device=cuda cluster.cpus_per_worker=12 cluster.autoscale=true
    metrics.host=0.0.0.0 metrics.port=9400
  backoffLimit: 3 # A lost head gets a new cluster, and the same command resumes the run.
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 300 # The job looks for new room once a minute.
    authOptions:
      mode: token
    headGroupSpec:
      serviceType: ClusterIP # The dashboard is reached with `kubectl port-forward` and the token.
      rayStartParams:
        num-cpus: "0" # It runs the driver alone. Keep it off pre-emptible nodes.
      template:
        metadata:
          labels:
            app.kubernetes.io/part-of: vda-dist
        spec:
          securityContext: &not-root
            runAsNonRoot: true
            runAsUser: 1000
          containers:
            - name: ray-head
              image: &image vda-dist:0.3.0
              envFrom: &storage
                - secretRef: {name: vda-storage}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: vda-metrics, containerPort: 9400}
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 4 # The job starts only when this many are ready. It then asks for the rest.
        minReplicas: 4
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            securityContext: *not-root
            terminationGracePeriodSeconds: 120 # For the workers to save
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray-worker
                image: *image
                envFrom: *storage
                resources:
                  requests: {cpu: "12", memory: 48Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "12", memory: 48Gi, nvidia.com/gpu: "1"}
