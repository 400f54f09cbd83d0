# Training on two nodes of eight GPUs. Pod 0 tells the verdict if it hangs.
#
#   kubectl create secret generic nccl-diag --from-literal=secret="$(openssl rand -hex 32)"
#   kubectl apply -f train.yaml
#   kubectl logs -f -l batch.kubernetes.io/job-name=train,batch.kubernetes.io/job-completion-index=0 --tail=-1
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  # Gives pod 0 the name train-0.train as soon as it has an address.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    batch.kubernetes.io/job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2 # The same as parallelism and --nnodes.
  parallelism: 2
  backoffLimit: 0 # A pod that was replaced could not rejoin the others.
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      terminationGracePeriodSeconds: 60
      containers:
        - name: train
          image: nccl-diag-train # See the Dockerfile, and put your registry in front.
          command:
            - nccl-diag
            - run
            - --nnodes=2
            - --nproc-per-node=8 # One for each GPU.
            - --master-addr=train-0.train
            - --
            - python3
            - /app/train.py
          env:
            - name: NCCL_DIAG
              value: on,dir=/reports
            - name: NCCL_DIAG_SECRET
              valueFrom:
                secretKeyRef:
                  name: nccl-diag
                  key: secret
          resources:
            limits:
              nvidia.com/gpu: 8
          volumeMounts:
            - name: shm
              mountPath: /dev/shm
            - name: reports
              mountPath: /reports
      volumes:
        - name: shm # The default 64 MB are too little for NCCL.
          emptyDir:
            medium: Memory
        - name: reports # Name a persistentVolumeClaim instead, to keep reports when pod 0 has ended.
          emptyDir: {}
