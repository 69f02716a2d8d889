# For a cluster without the Dynamo operator. It is not in the kustomization, so that neither
# `kubectl apply -k` nor `kubectl delete -k` can replace or remove the operator's own definition.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: dynamoworkermetadatas.nvidia.com
spec:
  group: nvidia.com
  scope: Namespaced
  names: {kind: DynamoWorkerMetadata, plural: dynamoworkermetadatas}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
