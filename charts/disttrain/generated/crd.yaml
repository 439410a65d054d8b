# Written by `make generate` from disttrain/job/ and disttrain/status.py.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: disttrainingjobs.disttrain.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: disttrain.dev
  scope: Namespaced
  names:
    kind: DistTrainingJob
    plural: disttrainingjobs
    singular: disttrainingjob
    shortNames:
    - dtj
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Ranks
      type: integer
      jsonPath: .status.replicas
    - name: Progress
      type: string
      jsonPath: .status.progressSummary
    - name: Metric
      type: string
      jsonPath: .status.metricSummary
    - name: Restarts
      type: integer
      jsonPath: .status.restarts
    - name: Reason
      type: string
      jsonPath: .status.reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Replicas
      type: integer
      jsonPath: .spec.replicas
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    schema:
      openAPIV3Schema:
        description: A distributed training or prediction job.
        type: object
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What to run, on how many ranks, and where the result goes.
            type: object
            properties:
              replicas:
                description: 'The number of ranks (WORLD_SIZE): one master and `replicas - 1` workers.'
                maximum: 1024
                minimum: 1
                type: integer
                default: 1
              minReplicas:
                description: On a cluster, go on with as few ranks as this while there is no room for
                  all.
                maximum: 1024
                minimum: 1
                type: integer
              data:
                description: The training table and the meaning of its columns.
                required:
                - train
                type: object
                properties:
                  train:
                    description: A file, folder, glob or table, or a list of them.
                    minLength: 1
                    minItems: 1
                    items:
                      minLength: 1
                      type: string
                    x-kubernetes-preserve-unknown-fields: true
                  asOf:
                    description: The version, snapshot id, tag or time at which to read a Delta or Iceberg
                      table.
                    minimum: 0
                    minLength: 1
                    x-kubernetes-int-or-string: true
                  validation:
                    description: The table that metrics and early stopping are computed on.
                    minLength: 1
                    minItems: 1
                    items:
                      minLength: 1
                      type: string
                    x-kubernetes-preserve-unknown-fields: true
                  validationFraction:
                    description: The share of `train` to hold out for validation instead.
                    type: number
                    minimum: 0
                    exclusiveMinimum: true
                    maximum: 1
                    exclusiveMaximum: true
                  test:
                    description: A table that is measured once, at the end, and serves no decision.
                    minLength: 1
                    minItems: 1
                    items:
                      minLength: 1
                      type: string
                    x-kubernetes-preserve-unknown-fields: true
                  testFraction:
                    description: The share of `train` to hold out for that test instead.
                    type: number
                    minimum: 0
                    exclusiveMinimum: true
                    maximum: 1
                    exclusiveMaximum: true
                  split:
                    description: Which rows are held out. Without it they are drawn at random, evenly
                      from each class.
                    type: object
                    properties:
                      time:
                        description: Hold out the latest rows. The time itself is then not a feature,
                          but its hour, weekday and month are.
                        minLength: 1
                        x-kubernetes-int-or-string: true
                      group:
                        description: Keep all rows with the same value in this column, such as a customer's,
                          on one side.
                        minLength: 1
                        x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - rule: has(self.time) != has(self.group)
                      message: set either time or group
                  where:
                    description: Use only the rows that meet this SQL condition, such as `plan != 'trial'
                      and age > 17`.
                    minLength: 1
                    type: string
                  label:
                    description: The column to predict. `target` for sklearn:// data and `label` for LibSVM
                      by default.
                    minLength: 1
                    x-kubernetes-int-or-string: true
                  features:
                    description: The columns to learn from. By default, all that have no other role.
                    minItems: 1
                    type: array
                    items:
                      minLength: 1
                      x-kubernetes-int-or-string: true
                  ignore:
                    description: Columns to leave out.
                    type: array
                    items:
                      minLength: 1
                      x-kubernetes-int-or-string: true
                  categorical:
                    description: Columns to treat as categories although they hold numbers or look like
                      ids.
                    type: array
                    items:
                      minLength: 1
                      x-kubernetes-int-or-string: true
                  weight:
                    description: The column that holds each row's weight.
                    minLength: 1
                    x-kubernetes-int-or-string: true
                  group:
                    description: The column that holds each row's query, for learning to rank.
                    minLength: 1
                    x-kubernetes-int-or-string: true
                  positiveLabel:
                    description: The positive one of two classes. By default, the second in sorted order.
                    x-kubernetes-preserve-unknown-fields: true
                  classWeight:
                    description: '`balanced`, or a weight for each class. It acts on training, and on
                      no metric.'
                    x-kubernetes-preserve-unknown-fields: true
                  segments:
                    description: Also report the metrics for each value of these columns.
                    maxItems: 16
                    type: array
                    items:
                      minLength: 1
                      x-kubernetes-int-or-string: true
                  allowUnseen:
                    description: Columns that may be empty in `validation` or `test`, or hold other categories
                      or indices.
                    type: array
                    items:
                      minLength: 1
                      x-kubernetes-int-or-string: true
                  timeZone:
                    description: The zone of times that name none, such as `Asia/Tokyo`, for a column
                      that has a zone in one table and none in another.
                    minLength: 1
                    type: string
                  csv:
                    description: Settles what a text file leaves ambiguous. Most files need none of it.
                    type: object
                    properties:
                      columns:
                        description: The names of all columns, in order, for a file that has no header.
                        minItems: 1
                        type: array
                        items:
                          minLength: 1
                          x-kubernetes-int-or-string: true
                      delimiter:
                        description: The character between fields. Detected by default.
                        maxLength: 1
                        minLength: 1
                        type: string
                      decimal:
                        description: The decimal mark. Detected by default.
                        enum:
                        - .
                        - ','
                        type: string
                      encoding:
                        description: The text encoding, such as `cp1252` or `gb18030`. UTF-8 by default.
                        type: string
                      dateOrder:
                        description: How to read a date such as 01/02/2024 or 01/02/03. Detected by default.
                        enum:
                        - dayFirst
                        - monthFirst
                        - yearFirst
                        type: string
                      twoDigitYearsFrom:
                        description: 'The earliest year that two digits stand for: with 1925, `25` is
                          1925 and `24` is 2024.'
                        maximum: 9900
                        minimum: 1000
                        type: integer
                      headerLine:
                        description: The header's line, from 1; detected by default. With `columns`, this
                          line and all above it are skipped.
                        maximum: 10000
                        minimum: 1
                        type: integer
                      escape:
                        description: 'What precedes a quote in a value: another quote by default, or a
                          backslash as in Spark.'
                        enum:
                        - '"'
                        - \
                        type: string
                      quoted:
                        description: Whether quotes enclose values. If false, a quote is a character like
                          any other.
                        type: boolean
                      allowTotals:
                        description: Reads a row as data although it looks like a total of the rows above
                          it.
                        type: boolean
                      allowRepeatedHeader:
                        description: Reads a row as data although it holds the column names.
                        type: boolean
                x-kubernetes-validations:
                - rule: '!(has(dyn(self).validation) && has(self.validationFraction))'
                  message: set either validation or validationFraction, not both
                - rule: '!(has(dyn(self).test) && has(self.testFraction))'
                  message: set either test or testFraction, not both
                - rule: '!(has(self.validationFraction) && has(self.testFraction)) || self.validationFraction
                    + self.testFraction < 1.0'
                  message: validationFraction and testFraction leave no rows to train on
                - rule: '!(has(self.label) && has(self.weight) && self.label == self.weight)'
                  message: a column is in both label and weight
                - rule: '!(has(self.label) && has(self.group) && self.label == self.group)'
                  message: a column is in both label and group
                - rule: '!(has(self.weight) && has(self.group) && self.weight == self.group)'
                  message: a column is in both weight and group
                - rule: '!(has(self.label) && has(self.ignore) && self.label in self.ignore)'
                  message: a column is in both label and ignore
                - rule: '!(has(self.label) && has(self.features) && self.label in self.features)'
                  message: a column is in both label and features
                - rule: '!(has(self.weight) && has(self.ignore) && self.weight in self.ignore)'
                  message: a column is in both weight and ignore
                - rule: '!(has(self.weight) && has(self.features) && self.weight in self.features)'
                  message: a column is in both weight and features
                - rule: '!(has(self.group) && has(self.ignore) && self.group in self.ignore)'
                  message: a column is in both group and ignore
                - rule: '!(has(self.group) && has(self.features) && self.group in self.features)'
                  message: a column is in both group and features
              graph:
                description: 'The graph: tables of nodes and edges, a DGL chunked graph, or an earlier
                  partition.'
                type: object
                properties:
                  nodes:
                    description: One table for each node type. Without any, the nodes are those that the
                      edges name.
                    maxItems: 256
                    minItems: 1
                    type: array
                    items:
                      description: The nodes of one type.
                      type: object
                      properties:
                        type:
                          description: The name of the node type.
                          maxLength: 63
                          pattern: ^[^\s/\\:*?\[\].]+$
                          type: string
                          default: node
                        source:
                          description: A file, folder, glob or table, or a list of them. Without it, the
                            nodes are the ids that the edges name.
                          minLength: 1
                          minItems: 1
                          items:
                            minLength: 1
                            type: string
                          x-kubernetes-preserve-unknown-fields: true
                        asOf:
                          description: The version, snapshot id, tag or time at which to read a Delta
                            or Iceberg table.
                          minimum: 0
                          minLength: 1
                          x-kubernetes-int-or-string: true
                        id:
                          description: 'The column of ids: integers or strings, each at most once in this
                            table.'
                          minLength: 1
                          x-kubernetes-int-or-string: true
                          default: id
                        features:
                          description: Columns of numbers, categories, dates, lists or colon-joined numbers
                            (`0.1:0.2`).
                          type: array
                          items:
                            minLength: 1
                            x-kubernetes-int-or-string: true
                        categorical:
                          description: Features to treat as categories although they hold numbers or look
                            like ids.
                          type: array
                          items:
                            minLength: 1
                            x-kubernetes-int-or-string: true
                        dtype:
                          description: The type that features are stored in.
                          enum:
                          - float32
                          - float16
                          - float64
                          - int64
                          - int32
                          - int8
                          - uint8
                          type: string
                          default: float32
                        label:
                          description: The column of labels. It may be empty for some nodes.
                          minLength: 1
                          x-kubernetes-int-or-string: true
                        minusOne:
                          description: Whether a label of -1 marks a node without one, as in DGL, or is
                            a label like any other.
                          enum:
                          - unlabelled
                          - label
                          type: string
                        split:
                          description: The column that says `train`, `validation` (or `val`), `test` or
                            nothing.
                          minLength: 1
                          x-kubernetes-int-or-string: true
                        csv:
                          description: For this table alone, in place of `graph.csv`.
                          type: object
                          properties:
                            columns:
                              description: The names of all columns, in order, for a file that has no
                                header.
                              minItems: 1
                              type: array
                              items:
                                minLength: 1
                                x-kubernetes-int-or-string: true
                            delimiter:
                              description: The character between fields. Detected by default.
                              maxLength: 1
                              minLength: 1
                              type: string
                            decimal:
                              description: The decimal mark. Detected by default.
                              enum:
                              - .
                              - ','
                              type: string
                            encoding:
                              description: The text encoding, such as `cp1252` or `gb18030`. UTF-8 by
                                default.
                              type: string
                            dateOrder:
                              description: How to read a date such as 01/02/2024 or 01/02/03. Detected
                                by default.
                              enum:
                              - dayFirst
                              - monthFirst
                              - yearFirst
                              type: string
                            twoDigitYearsFrom:
                              description: 'The earliest year that two digits stand for: with 1925, `25`
                                is 1925 and `24` is 2024.'
                              maximum: 9900
                              minimum: 1000
                              type: integer
                            headerLine:
                              description: The header's line, from 1; detected by default. With `columns`,
                                this line and all above it are skipped.
                              maximum: 10000
                              minimum: 1
                              type: integer
                            escape:
                              description: 'What precedes a quote in a value: another quote by default,
                                or a backslash as in Spark.'
                              enum:
                              - '"'
                              - \
                              type: string
                            quoted:
                              description: Whether quotes enclose values. If false, a quote is a character
                                like any other.
                              type: boolean
                            allowTotals:
                              description: Reads a row as data although it looks like a total of the rows
                                above it.
                              type: boolean
                            allowRepeatedHeader:
                              description: Reads a row as data although it holds the column names.
                              type: boolean
                  edges:
                    description: One table for each edge type.
                    maxItems: 256
                    type: array
                    items:
                      description: The edges of one type.
                      required:
                      - source
                      type: object
                      properties:
                        type:
                          description: The name of the edge type.
                          maxLength: 63
                          pattern: ^[^\s/\\:*?\[\].]+$
                          type: string
                          default: edge
                        from:
                          description: The node type of `src`. Needed when there are several.
                          maxLength: 63
                          pattern: ^[^\s/\\:*?\[\].]+$
                          type: string
                        to:
                          description: The node type of `dst`. Needed when there are several.
                          maxLength: 63
                          pattern: ^[^\s/\\:*?\[\].]+$
                          type: string
                        source:
                          description: A file, folder, glob or table, or a list of them.
                          minLength: 1
                          minItems: 1
                          items:
                            minLength: 1
                            type: string
                          x-kubernetes-preserve-unknown-fields: true
                        asOf:
                          description: The version, snapshot id, tag or time at which to read a Delta
                            or Iceberg table.
                          minimum: 0
                          minLength: 1
                          x-kubernetes-int-or-string: true
                        src:
                          description: The column of ids that edges start at.
                          minLength: 1
                          x-kubernetes-int-or-string: true
                          default: src
                        dst:
                          description: The column of ids that edges end at.
                          minLength: 1
                          x-kubernetes-int-or-string: true
                          default: dst
                        id:
                          description: A column of edge ids to carry along.
                          minLength: 1
                          x-kubernetes-int-or-string: true
                        time:
                          description: The column that tells when each edge came to be. A link task then
                            holds out the latest.
                          minLength: 1
                          x-kubernetes-int-or-string: true
                        features:
                          description: Columns of numbers, lists or colon-joined numbers, joined in this
                            order.
                          type: array
                          items:
                            minLength: 1
                            x-kubernetes-int-or-string: true
                        dtype:
                          description: The type that features are stored in.
                          enum:
                          - float32
                          - float16
                          - float64
                          - int64
                          - int32
                          - int8
                          - uint8
                          type: string
                          default: float32
                        undirected:
                          description: Each row also gives the reverse edge; between two node types, of
                            the type `rev_<type>`.
                          type: boolean
                          default: false
                        csv:
                          description: For this table alone, in place of `graph.csv`.
                          type: object
                          properties:
                            columns:
                              description: The names of all columns, in order, for a file that has no
                                header.
                              minItems: 1
                              type: array
                              items:
                                minLength: 1
                                x-kubernetes-int-or-string: true
                            delimiter:
                              description: The character between fields. Detected by default.
                              maxLength: 1
                              minLength: 1
                              type: string
                            decimal:
                              description: The decimal mark. Detected by default.
                              enum:
                              - .
                              - ','
                              type: string
                            encoding:
                              description: The text encoding, such as `cp1252` or `gb18030`. UTF-8 by
                                default.
                              type: string
                            dateOrder:
                              description: How to read a date such as 01/02/2024 or 01/02/03. Detected
                                by default.
                              enum:
                              - dayFirst
                              - monthFirst
                              - yearFirst
                              type: string
                            twoDigitYearsFrom:
                              description: 'The earliest year that two digits stand for: with 1925, `25`
                                is 1925 and `24` is 2024.'
                              maximum: 9900
                              minimum: 1000
                              type: integer
                            headerLine:
                              description: The header's line, from 1; detected by default. With `columns`,
                                this line and all above it are skipped.
                              maximum: 10000
                              minimum: 1
                              type: integer
                            escape:
                              description: 'What precedes a quote in a value: another quote by default,
                                or a backslash as in Spark.'
                              enum:
                              - '"'
                              - \
                              type: string
                            quoted:
                              description: Whether quotes enclose values. If false, a quote is a character
                                like any other.
                              type: boolean
                            allowTotals:
                              description: Reads a row as data although it looks like a total of the rows
                                above it.
                              type: boolean
                            allowRepeatedHeader:
                              description: Reads a row as data although it holds the column names.
                              type: boolean
                  chunked:
                    description: The folder that holds the `metadata.json` of a DGL chunked graph.
                    minLength: 1
                    type: string
                  partitioned:
                    description: The output of an earlier `partition` job.
                    minLength: 1
                    type: string
                  csv:
                    description: Settles what a text file leaves ambiguous. Most files need none of it.
                    type: object
                    properties:
                      columns:
                        description: The names of all columns, in order, for a file that has no header.
                        minItems: 1
                        type: array
                        items:
                          minLength: 1
                          x-kubernetes-int-or-string: true
                      delimiter:
                        description: The character between fields. Detected by default.
                        maxLength: 1
                        minLength: 1
                        type: string
                      decimal:
                        description: The decimal mark. Detected by default.
                        enum:
                        - .
                        - ','
                        type: string
                      encoding:
                        description: The text encoding, such as `cp1252` or `gb18030`. UTF-8 by default.
                        type: string
                      dateOrder:
                        description: How to read a date such as 01/02/2024 or 01/02/03. Detected by default.
                        enum:
                        - dayFirst
                        - monthFirst
                        - yearFirst
                        type: string
                      twoDigitYearsFrom:
                        description: 'The earliest year that two digits stand for: with 1925, `25` is
                          1925 and `24` is 2024.'
                        maximum: 9900
                        minimum: 1000
                        type: integer
                      headerLine:
                        description: The header's line, from 1; detected by default. With `columns`, this
                          line and all above it are skipped.
                        maximum: 10000
                        minimum: 1
                        type: integer
                      escape:
                        description: 'What precedes a quote in a value: another quote by default, or a
                          backslash as in Spark.'
                        enum:
                        - '"'
                        - \
                        type: string
                      quoted:
                        description: Whether quotes enclose values. If false, a quote is a character like
                          any other.
                        type: boolean
                      allowTotals:
                        description: Reads a row as data although it looks like a total of the rows above
                          it.
                        type: boolean
                      allowRepeatedHeader:
                        description: Reads a row as data although it holds the column names.
                        type: boolean
                x-kubernetes-validations:
                - rule: '[has(self.nodes) || has(self.edges) && size(self.edges) > 0, has(self.chunked),
                    has(self.partitioned)].exists_one(given, given)'
                  message: set exactly one of nodes and edges, chunked, partitioned
              xgboost:
                description: Boosts trees over XGBoost's collective. Left empty, it finds good settings
                  by itself.
                type: object
                properties:
                  params:
                    description: XGBoost parameters. A `function` gets them, unchecked, as `job.params`.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  rounds:
                    description: The number of boosting rounds. By default the job finds it. It is 100
                      instead with a `function` or `earlyStoppingRounds`, or with a tree parameter but
                      no `from` or search.
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  earlyStoppingRounds:
                    description: Stop after this many rounds without a better last `eval_metric`, and
                      keep the best round.
                    minimum: 1
                    type: integer
                  from:
                    description: An earlier job's output, to whose model this job adds trees. It may be
                      `output` itself.
                    minLength: 1
                    type: string
                  quantiles:
                    description: 'Predict these quantiles of a numeric label: `[0.1, 0.5, 0.9]` gives
                      an 80% interval.'
                    maxItems: 99
                    minItems: 1
                    type: array
                    items:
                      maximum: 0.999999
                      minimum: 1.0e-06
                      type: number
                  function:
                    description: Your own training function, as `train.py:main` or `package.module:main`.
                    pattern: ^.+:[A-Za-z_][A-Za-z0-9_]*$
                    type: string
                x-kubernetes-validations:
                - rule: '!(has(self.__function__) && has(self.earlyStoppingRounds))'
                  message: earlyStoppingRounds has no effect on a function; stop in its code
                - rule: '!(has(self.__function__) && has(self.quantiles))'
                  message: quantiles has no effect on a function
              torch:
                description: Trains a network with PyTorch's DistributedDataParallel.
                type: object
                properties:
                  model:
                    description: The built-in network for tables.
                    type: string
                    enum:
                    - mlp
                  hidden:
                    description: The width of each hidden layer.
                    maxItems: 32
                    minItems: 1
                    type: array
                    items:
                      maximum: 16384
                      minimum: 1
                      type: integer
                    default:
                    - 256
                    - 128
                  epochs:
                    description: The passes over the training rows; `job.epochs` in a `function`. Up to
                      20 by default.
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  batchSize:
                    description: The most rows in one step, on all ranks together. By default 16 to 1,024,
                      by table size.
                    minimum: 1
                    type: integer
                  learningRate:
                    description: AdamW's highest rate, between a short warm-up and a cosine decay.
                    maximum: 1000
                    type: number
                    minimum: 0
                    exclusiveMinimum: true
                    default: 0.003
                  dropout:
                    description: The share of hidden units that a training row does without.
                    minimum: 0
                    type: number
                    maximum: 1
                    exclusiveMaximum: true
                    default: 0.1
                  weightDecay:
                    description: AdamW's weight decay.
                    maximum: 1000
                    minimum: 0
                    type: number
                    default: 0.01
                  metric:
                    description: What is measured after each epoch, such as `auc`. By default, the loss.
                    minLength: 1
                    type: string
                  earlyStoppingEpochs:
                    description: Stop after this many epochs without a better `metric`. 8 if `epochs`
                      is not set.
                    minimum: 1
                    type: integer
                  from:
                    description: An earlier job's output, whose network this job goes on training. It
                      may be `output`.
                    minLength: 1
                    type: string
                  function:
                    description: Your own training function, as `train.py:main` or `package.module:main`.
                    pattern: ^.+:[A-Za-z_][A-Za-z0-9_]*$
                    type: string
                  params:
                    description: Values for a `function`, which gets them as `job.params`.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  uncheckedTensors:
                    description: Tensors of a `function`'s model that may hold NaN or an infinity, such
                      as `crf.*`.
                    type: array
                    items:
                      minLength: 1
                      type: string
                x-kubernetes-validations:
                - rule: has(self.model) != has(self.__function__)
                  message: set either model or function
                - rule: '!has(self.__function__) || self.hidden == [256, 128]'
                  message: hidden has no effect on a function; use params
                - rule: '!has(self.__function__) || !has(self.batchSize)'
                  message: batchSize has no effect on a function; use params
                - rule: '!has(self.__function__) || self.learningRate == 0.003'
                  message: learningRate has no effect on a function; use params
                - rule: '!has(self.__function__) || self.dropout == 0.1'
                  message: dropout has no effect on a function; use params
                - rule: '!has(self.__function__) || self.weightDecay == 0.01'
                  message: weightDecay has no effect on a function; use params
                - rule: '!has(self.__function__) || !has(self.metric)'
                  message: metric has no effect on a function; use params
                - rule: '!has(self.__function__) || !has(self.earlyStoppingEpochs)'
                  message: earlyStoppingEpochs has no effect on a function; use params
              predict:
                description: Scores a table with a trained model, or `graph` with a GNN.
                required:
                - model
                type: object
                properties:
                  model:
                    description: The output of an earlier job, or a model file.
                    minLength: 1
                    type: string
                  input:
                    description: 'The table to score: a file, folder, glob or table, or a list. With a
                      `graph`, it has the pairs of nodes to score, or with `topK` the sources to find
                      links for.'
                    minLength: 1
                    minItems: 1
                    items:
                      minLength: 1
                      type: string
                    x-kubernetes-preserve-unknown-fields: true
                  src:
                    description: With a `graph`, the column of `input` that holds the id of each pair's
                      source.
                    minLength: 1
                    x-kubernetes-int-or-string: true
                  dst:
                    description: With a `graph`, the column of `input` that holds the id of each pair's
                      destination.
                    minLength: 1
                    x-kubernetes-int-or-string: true
                  topK:
                    description: With a `graph`, how many new links to write for each source in `input`.
                      Without `input`, every source gets them, and the default is 10.
                    maximum: 10000
                    minimum: 1
                    type: integer
                  embeddings:
                    description: With a `graph`, also write each node's vector, to `embeddings/<node type>/`.
                    type: boolean
                  asOf:
                    description: The version, snapshot id, tag or time at which to read a Delta or Iceberg
                      table.
                    minimum: 0
                    minLength: 1
                    x-kubernetes-int-or-string: true
                  where:
                    description: Score only the rows that meet this SQL condition, such as `day >= '2024-01-31'`.
                    minLength: 1
                    type: string
                  keep:
                    description: Input columns to copy next to each prediction.
                    type: array
                    items:
                      minLength: 1
                      x-kubernetes-int-or-string: true
                  reasons:
                    description: How many of each row's strongest columns to write, with their values
                      and contributions.
                    maximum: 100
                    minimum: 0
                    type: integer
                  allowUnseen:
                    description: Columns that may be empty, or hold other categories or indices than in
                      training.
                    type: array
                    items:
                      minLength: 1
                      x-kubernetes-int-or-string: true
                  timeZone:
                    description: The zone of times that name none, such as `Asia/Tokyo`, for a column
                      that has a zone in only one of training and `input`.
                    minLength: 1
                    type: string
                  categoryCodes:
                    description: The input holds the codes 0, 1, ... of a stock model that has no names
                      for its categories.
                    type: boolean
                  ignoreModelFields:
                    description: Fields of a newer XGBoost's model file that ours drops, and that scores
                      do not depend on.
                    type: array
                    items:
                      type: string
                  csv:
                    description: Settles what a text file leaves ambiguous. Most files need none of it.
                    type: object
                    properties:
                      columns:
                        description: The names of all columns, in order, for a file that has no header.
                        minItems: 1
                        type: array
                        items:
                          minLength: 1
                          x-kubernetes-int-or-string: true
                      delimiter:
                        description: The character between fields. Detected by default.
                        maxLength: 1
                        minLength: 1
                        type: string
                      decimal:
                        description: The decimal mark. Detected by default.
                        enum:
                        - .
                        - ','
                        type: string
                      encoding:
                        description: The text encoding, such as `cp1252` or `gb18030`. UTF-8 by default.
                        type: string
                      dateOrder:
                        description: How to read a date such as 01/02/2024 or 01/02/03. Detected by default.
                        enum:
                        - dayFirst
                        - monthFirst
                        - yearFirst
                        type: string
                      twoDigitYearsFrom:
                        description: 'The earliest year that two digits stand for: with 1925, `25` is
                          1925 and `24` is 2024.'
                        maximum: 9900
                        minimum: 1000
                        type: integer
                      headerLine:
                        description: The header's line, from 1; detected by default. With `columns`, this
                          line and all above it are skipped.
                        maximum: 10000
                        minimum: 1
                        type: integer
                      escape:
                        description: 'What precedes a quote in a value: another quote by default, or a
                          backslash as in Spark.'
                        enum:
                        - '"'
                        - \
                        type: string
                      quoted:
                        description: Whether quotes enclose values. If false, a quote is a character like
                          any other.
                        type: boolean
                      allowTotals:
                        description: Reads a row as data although it looks like a total of the rows above
                          it.
                        type: boolean
                      allowRepeatedHeader:
                        description: Reads a row as data although it holds the column names.
                        type: boolean
              partition:
                description: Splits `graph` into parts.
                required:
                - parts
                type: object
                properties:
                  parts:
                    description: The number of parts. It need not match `replicas`.
                    maximum: 4096
                    minimum: 1
                    type: integer
                  method:
                    description: '`mincut` cuts few edges, with parts at most 3% above the mean; `random`
                      is faster.'
                    enum:
                    - mincut
                    - random
                    type: string
                    default: mincut
                  assignments:
                    description: A DGL assignment folder (`<node type>.txt`) to follow in place of `method`.
                    minLength: 1
                    type: string
                  assignEdges:
                    description: Whether an edge goes to the part of its destination or of its source.
                    enum:
                    - byDst
                    - bySrc
                    type: string
                    default: byDst
                  export:
                    description: Other layouts to write as well, under `pyg/` and `dgl/`.
                    maxItems: 2
                    type: array
                    items:
                      enum:
                      - pyg
                      - dgl
                      type: string
                x-kubernetes-validations:
                - rule: '!has(self.assignments) || self.method == ''mincut'''
                  message: set either assignments or method, not both
                - rule: '!has(self.export) || !(''pyg'' in self.export) || self.assignEdges == ''byDst'''
                  message: 'PyG''s layout keeps edges with their destination; use assignEdges: byDst'
              gnn:
                description: Trains a graph neural network on `graph`, to predict the labels of nodes
                  or new links.
                type: object
                properties:
                  model:
                    description: GraphSAGE with the mean aggregator, and separate weights for each edge
                      type.
                    type: string
                    enum:
                    - graphsage
                    default: graphsage
                  task:
                    description: Whether to predict the label of one node type, or the edges of one edge
                      type.
                    enum:
                    - node
                    - link
                    type: string
                  nodeType:
                    description: The nodes whose label to predict. Needed when several types have one.
                    maxLength: 63
                    pattern: ^[^\s/\\:*?\[\].]+$
                    type: string
                  problem:
                    description: Whether a label of numbers holds classes. By default it does if it has
                      few different ones.
                    enum:
                    - classification
                    - regression
                    type: string
                  edgeType:
                    description: The edges to predict, as `buys` or `user:buys:item`. Needed when there
                      are several types.
                    maxLength: 191
                    minLength: 1
                    type: string
                  validationFraction:
                    description: The share of the links to hold out for validation. 0.05 by default.
                    type: number
                    minimum: 0
                    exclusiveMinimum: true
                    maximum: 1
                    exclusiveMaximum: true
                  testFraction:
                    description: The share of the links to hold out for the final test. 0.1 by default.
                    minimum: 0
                    type: number
                    maximum: 1
                    exclusiveMaximum: true
                  embeddings:
                    description: Also write each node's vector, to `embeddings/<node type>/` in the output.
                    type: boolean
                  learnedWidth:
                    description: The width of the vector that is learned for each node without features.
                      0 learns none.
                    maximum: 1024
                    minimum: 0
                    type: integer
                  hidden:
                    description: One width for all hidden layers, or a list with the width of each. If
                      the list is as long as `fanout`, a linear layer follows the last hop.
                    maximum: 16384
                    minimum: 1
                    minItems: 1
                    items:
                      maximum: 16384
                      minimum: 1
                      type: integer
                    x-kubernetes-preserve-unknown-fields: true
                    default:
                    - 64
                  fanout:
                    description: The neighbours to sample for each edge type, at each hop from the node;
                      -1 takes all.
                    maxItems: 8
                    minItems: 1
                    type: array
                    items:
                      maximum: 1000000
                      minimum: -1
                      type: integer
                    default:
                    - 25
                    - 10
                  epochs:
                    description: The passes over the training nodes or links. The one that validates best
                      is kept.
                    maximum: 1000000
                    minimum: 1
                    type: integer
                    default: 20
                  earlyStoppingEpochs:
                    description: Stop after this many epochs without a lower validation loss or, for links,
                      a higher MRR.
                    minimum: 1
                    type: integer
                  batchSize:
                    description: The nodes or links in an average step, on all ranks together. By default
                      it follows from how many there are to train on.
                    minimum: 1
                    type: integer
                  learningRate:
                    description: Adam's highest rate, between a short warm-up and a cosine decay.
                    maximum: 1000
                    type: number
                    minimum: 0
                    exclusiveMinimum: true
                    default: 0.01
                  dropout:
                    description: The share of hidden units, and of features if there are 256 or more,
                      that a step drops.
                    minimum: 0
                    type: number
                    maximum: 1
                    exclusiveMaximum: true
                    default: 0.5
                  weightDecay:
                    description: The L2 penalty on the weights.
                    maximum: 1000
                    minimum: 0
                    type: number
                    default: 0.0005
                  cacheFraction:
                    description: The share of each type's nodes whose features a rank may cache, the most
                      linked first.
                    maximum: 1
                    minimum: 0
                    type: number
                    default: 0.1
                  from:
                    description: An earlier job's output, whose network this job goes on training. It
                      may be `output`.
                    minLength: 1
                    type: string
                x-kubernetes-validations:
                - rule: '!(has(self.task) && self.task == ''link'') || !has(self.nodeType) && !has(self.problem)'
                  message: 'nodeType and problem are only for task: node'
                - rule: (has(self.task) && self.task == 'link') || !has(self.edgeType) && !has(self.validationFraction)
                    && !has(self.testFraction)
                  message: 'edgeType, validationFraction and testFraction are only for task: link'
                - rule: '(has(self.validationFraction) ? self.validationFraction : 0.05) + (has(self.testFraction)
                    ? self.testFraction : 0.1) < 1.0'
                  message: validationFraction and testFraction leave no links to train on
              command:
                description: Your own program and its arguments, run on every rank. With `[]`, the `command`
                  of the template's `trainer`, or else the image's entrypoint.
                type: array
                items:
                  type: string
              masterPort:
                description: MASTER_PORT on a cluster. 29500 by default.
                maximum: 65535
                minimum: 1
                type: integer
              workerPort:
                description: Gives each worker a DNS name. A `command` gets those names in WORKER_ADDRS,
                  and this port in WORKER_PORT.
                maximum: 65535
                minimum: 1
                type: integer
              output:
                description: The folder that receives the result and the checkpoints.
                minLength: 1
                type: string
              tune:
                description: Searches for the best parameters, then fits them on all training rows.
                type: object
                properties:
                  trials:
                    description: How many sets of parameters to try. 1 is plain cross-validation.
                    maximum: 1000
                    minimum: 1
                    type: integer
                  folds:
                    description: Validate on so many parts of the training rows. By default, a small table
                      gets more.
                    maximum: 20
                    minimum: 1
                    type: integer
                  metric:
                    description: What decides, such as `auc`; by default the loss. For a `function`, what
                      it reports.
                    maxLength: 63
                    minLength: 1
                    type: string
                  goal:
                    description: Which way is better, for a metric of a `function`'s own.
                    enum:
                    - minimize
                    - maximize
                    type: string
                  space:
                    description: For each parameter, a list of values or `{min, max, log}`. By default,
                      our own choice.
                    maxProperties: 64
                    type: object
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                      minItems: 1
                  prune:
                    description: Stop a trial once it falls behind earlier ones.
                    type: boolean
              threshold:
                description: Chosen on the validation rows and saved with the model. Without it, 0.5.
                type: object
                properties:
                  maximize:
                    description: Take the threshold with the best value of this metric.
                    type: string
                    enum:
                    - f1
                  value:
                    description: Take this one.
                    type: number
                    minimum: 0
                    exclusiveMinimum: true
                    maximum: 1
                    exclusiveMaximum: true
                  precision:
                    description: Take the one with the best recall among those with at least this precision.
                    maximum: 1
                    type: number
                    minimum: 0
                    exclusiveMinimum: true
                  recall:
                    description: Take the highest one with at least this recall.
                    maximum: 1
                    type: number
                    minimum: 0
                    exclusiveMinimum: true
                x-kubernetes-validations:
                - rule: '[has(self.maximize), has(self.value), has(self.precision), has(self.recall)].exists_one(given,
                    given)'
                  message: set exactly one of maximize, value, precision, recall
              qualityGate:
                description: Fails the job, and publishes nothing, unless a metric of held-out rows is
                  good enough.
                required:
                - metric
                type: object
                properties:
                  metric:
                    description: A metric such as `auc`; for a `function`, a name that it passes to `job.report`.
                    maxLength: 63
                    minLength: 1
                    type: string
                  atLeast:
                    description: The lowest value that passes.
                    type: number
                  atMost:
                    description: The highest value that passes.
                    type: number
                  noWorse:
                    description: The model must also do as well as the one in `output`, if there is one,
                      on the same rows.
                    type: boolean
                  tolerance:
                    description: By how much it may be worse all the same, in the metric's own unit.
                    minimum: 0
                    type: number
                x-kubernetes-validations:
                - rule: has(self.atLeast) || has(self.atMost) || (has(self.noWorse) && self.noWorse)
                  message: set atLeast, atMost or noWorse
                - rule: (has(self.noWorse) && self.noWorse) || !has(self.tolerance) || self.tolerance
                    == 0.0
                  message: tolerance has no effect without noWorse
                - rule: '!has(self.atLeast) || !has(self.atMost) || self.atLeast <= self.atMost'
                  message: atLeast is above atMost, so no model could pass
              tracking:
                description: Records the spec, inputs, parameters, curves, metrics and trials of a training
                  job.
                required:
                - mlflow
                type: object
                properties:
                  mlflow:
                    description: Logs the job as one run, at the address and with the keys in MLflow's
                      own variables.
                    type: object
                    properties:
                      experiment:
                        description: The run's experiment, made if it is new. By default MLFLOW_EXPERIMENT_NAME,
                          or `Default`.
                        maxLength: 256
                        minLength: 1
                        pattern: \S
                        type: string
                      registerAs:
                        description: Add the published model as a version of this registered model. The
                          name has no / or :.
                        maxLength: 256
                        pattern: ^[^/:.\s][^/:]*$
                        type: string
              seed:
                description: Seeds sampling and the choice of held-out rows.
                maximum: 2147483647
                minimum: 0
                type: integer
                default: 0
              image:
                description: The image of every rank. By default, the worker image that the operator was
                  given.
                minLength: 1
                type: string
              credentials:
                description: Where pods get the keys for object storage and MaxCompute.
                required:
                - secretName
                type: object
                properties:
                  secretName:
                    description: A Secret in the job's namespace. Each of its keys becomes an environment
                      variable.
                    maxLength: 253
                    minLength: 1
                    type: string
              resources:
                description: The compute resources of each rank.
                type: object
                properties:
                  requests:
                    description: 'What each rank is guaranteed, such as `{cpu: 2, memory: 4Gi}`.'
                    type: object
                    additionalProperties:
                      minimum: 0
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-preserve-unknown-fields: true
                  limits:
                    description: What each rank may use at most.
                    type: object
                    additionalProperties:
                      minimum: 0
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-preserve-unknown-fields: true
              template:
                description: A pod template for all ranks. Its container `trainer` is merged with ours.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              masterTemplate:
                description: A pod template that is laid over `template` for rank 0.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              workerTemplate:
                description: A pod template that is laid over `template` for the other ranks.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              runPolicy:
                description: When the job runs, retries and is cleaned up.
                type: object
                properties:
                  backoffLimit:
                    description: How many crashes are retried. Evictions and lost nodes do not count.
                    minimum: 0
                    type: integer
                  activeDeadlineSeconds:
                    description: Fail the job this long after it started or was last resumed.
                    minimum: 1
                    type: integer
                  startupDeadlineSeconds:
                    description: Fail the job when an attempt's ranks are not all running after this long,
                      queueing aside.
                    minimum: 1
                    type: integer
                  stallTimeoutSeconds:
                    description: Restart the job when a rank is frozen this long, or all are idle for
                      ten times as long.
                    minimum: 1
                    type: integer
                  ttlSecondsAfterFinished:
                    description: Delete the job, but not its output, this long after it ends.
                    minimum: 0
                    type: integer
                  cleanPodPolicy:
                    description: Which pods to delete when the job ends.
                    enum:
                    - Running
                    - All
                    - None
                    type: string
                  suspend:
                    description: Stop the pods; the job goes on from its checkpoint when this is false
                      again.
                    type: boolean
                    default: false
                  queue:
                    description: The Kueue LocalQueue to wait in.
                    maxLength: 63
                    minLength: 1
                    type: string
                default: {}
            x-kubernetes-validations:
            - rule: '[has(self.xgboost), has(self.torch), has(self.predict), has(self.partition), has(self.gnn),
                has(self.command)].exists_one(given, given)'
              message: set exactly one of xgboost, torch, predict, partition, gnn, command
            - rule: '!has(self.minReplicas) || self.minReplicas <= self.replicas'
              message: minReplicas cannot be more than replicas
            - rule: has(self.command) || has(self.output)
              message: output is required
            - rule: has(self.xgboost) || has(self.torch) || !has(self.data)
              message: data is read only by an xgboost or torch task
            - rule: '!has(self.torch) || !has(self.torch.model) || has(self.data)'
              message: torch.model needs data
            - rule: '!(has(self.torch) && has(self.torch.model) && has(self.data) && has(self.data.group))'
              message: torch.model cannot rank; leave out data.group, or use xgboost
            - rule: '!has(self.xgboost) || has(self.data)'
              message: xgboost needs data
            - rule: '!has(self.partition) || has(self.graph)'
              message: partition needs graph
            - rule: '!has(self.gnn) || has(self.graph)'
              message: gnn needs graph
            - rule: '!has(self.predict) || has(self.graph) || has(dyn(self.predict).input)'
              message: predict needs input or a graph
            - rule: '!has(self.predict) || has(self.graph) || !has(self.predict.topK) && !(has(self.predict.embeddings)
                && self.predict.embeddings)'
              message: predict.topK and predict.embeddings need a graph
            - rule: '!has(self.graph) || has(self.partition) || has(self.gnn) || has(self.predict) ||
                has(self.torch) && has(self.torch.__function__)'
              message: graph is read only by partition, gnn, predict or torch.function
            - rule: '!has(self.partition) || !has(self.graph) || !has(self.graph.partitioned)'
              message: graph.partitioned is for training; partition the graph's own tables
            - rule: '!has(self.xgboost) || !has(self.xgboost.earlyStoppingRounds) || !has(self.data) ||
                has(dyn(self.data).validation) || has(self.data.validationFraction) || has(self.tune)'
              message: earlyStoppingRounds needs data.validation or data.validationFraction
            - rule: '!has(self.torch) || !has(self.torch.earlyStoppingEpochs) || !has(self.data) || has(dyn(self.data).validation)
                || has(self.data.validationFraction) || has(self.tune)'
              message: earlyStoppingEpochs needs data.validation or data.validationFraction
            - rule: '!has(self.qualityGate) || has(self.xgboost) || has(self.torch) || has(self.gnn)'
              message: qualityGate is only for a task that trains a model
            - rule: '!has(self.qualityGate) || !has(self.data) || has(dyn(self.data).validation) || has(self.data.validationFraction)
                || has(dyn(self.data).test) || has(self.data.testFraction) || has(self.xgboost) && has(self.xgboost.__function__)
                || has(self.torch) && has(self.torch.__function__)'
              message: qualityGate needs validation or test rows in data
            - rule: '!has(self.qualityGate) || !(has(self.qualityGate.noWorse) && self.qualityGate.noWorse)
                || has(self.data) && !(has(self.xgboost) && has(self.xgboost.__function__) || has(self.torch)
                && has(self.torch.__function__))'
              message: qualityGate.noWorse is only for a built-in model of a table
            - rule: '!has(self.tracking) || has(self.xgboost) || has(self.torch) || has(self.gnn)'
              message: tracking is only for an xgboost, torch or gnn task
            - rule: '!has(self.tracking) || !has(self.tracking.mlflow.registerAs) || !has(self.gnn) &&
                !(has(self.torch) && has(self.torch.__function__))'
              message: tracking.mlflow.registerAs needs a model that scores rows by itself, which a gnn
                and a torch function do not give
            - rule: '!has(self.threshold) || (has(self.data) || has(self.gnn)) && !(has(self.xgboost)
                && has(self.xgboost.__function__) || has(self.torch) && has(self.torch.__function__))'
              message: threshold is only for a built-in model
            - rule: '!(has(self.data) && has(dyn(self.data).classWeight) && (has(self.xgboost) && has(self.xgboost.__function__)
                || has(self.torch) && has(self.torch.__function__)))'
              message: data.classWeight has no effect on a function
            - rule: '!(has(self.data) && has(dyn(self.data).segments) && (has(self.xgboost) && has(self.xgboost.__function__)
                || has(self.torch) && has(self.torch.__function__)))'
              message: data.segments has no effect on a function
            - rule: '!has(self.tune) || has(self.xgboost) || has(self.torch) || has(self.gnn)'
              message: tune is only for a task that trains a model
            - rule: '!has(self.tune) || !(has(self.xgboost) && has(self.xgboost.from)) && !(has(self.torch)
                && has(self.torch.from)) && !(has(self.gnn) && has(self.gnn.from))'
              message: tune fits its models anew, so it cannot go with from
            - rule: '!has(self.tune) || !has(self.tune.metric) || has(self.xgboost) && has(self.xgboost.__function__)
                || has(self.torch) && has(self.torch.__function__) || self.tune.metric.matches(''^(accuracy|auc|aucpr|error|f1|gamma-deviance|gamma-nloglik|hits|logloss|mae|map|mape|merror|mlogloss|mphe|mrr|ndcg|poisson-nloglik|pre|precision|quantile|r2|recall|rmse|rmsle|tweedie-nloglik)(@[0-9.]+)?-?$'')'
              message: tune.metric must be one of accuracy, auc, aucpr, error, f1, gamma-deviance, gamma-nloglik,
                hits, logloss, mae, map, mape, merror, mlogloss, mphe, mrr, ndcg, poisson-nloglik, pre,
                precision, quantile, r2, recall, rmse, rmsle, tweedie-nloglik
            - rule: '!has(self.tune) || !has(self.tune.goal) || has(self.xgboost) && has(self.xgboost.__function__)
                || has(self.torch) && has(self.torch.__function__)'
              message: tune.goal is only for a function's own metric
            - rule: '!has(self.tune) || has(self.tune.metric) || !(has(self.xgboost) && has(self.xgboost.__function__)
                || has(self.torch) && has(self.torch.__function__))'
              message: tune.metric must name a figure that the function reports
            - rule: '!has(self.tune) || !has(self.tune.metric) || has(self.tune.goal) || self.tune.metric
                == ''loss'' || self.tune.metric.matches(''^(accuracy|auc|aucpr|error|f1|gamma-deviance|gamma-nloglik|hits|logloss|mae|map|mape|merror|mlogloss|mphe|mrr|ndcg|poisson-nloglik|pre|precision|quantile|r2|recall|rmse|rmsle|tweedie-nloglik)(@[0-9.]+)?-?$'')
                || !(has(self.xgboost) && has(self.xgboost.__function__) || has(self.torch) && has(self.torch.__function__))'
              message: tune.goal must say whether to minimize or maximize tune.metric
            - rule: '!has(self.tune) || has(self.tune.trials) && self.tune.trials == 1 || has(dyn(self.tune).space)
                || !(has(self.xgboost) && has(self.xgboost.__function__) || has(self.torch) && has(self.torch.__function__))'
              message: tune.space must name the params of the function to search
            - rule: '!has(self.tune) || !has(self.tune.folds) || self.tune.folds == 1 || has(self.data)
                && (!has(self.data) || has(dyn(self.data).validation) || has(self.data.validationFraction))
                || !(has(self.xgboost) && has(self.xgboost.__function__) || has(self.torch) && has(self.torch.__function__))'
              message: tune.folds needs data.validation or data.validationFraction, for the function's
                last call
            - rule: '(has(self.data) ? has(oldSelf.data) && self.data == oldSelf.data : !has(oldSelf.data))'
              message: data cannot change; create a new job
            - rule: '(has(self.graph) ? has(oldSelf.graph) && self.graph == oldSelf.graph : !has(oldSelf.graph))'
              message: graph cannot change; create a new job
            - rule: '(has(self.xgboost) ? has(oldSelf.xgboost) && self.xgboost == oldSelf.xgboost : !has(oldSelf.xgboost))
                || oldSelf.runPolicy.suspend && !has(self.tune) && has(self.xgboost) && has(oldSelf.xgboost)
                && has(self.xgboost.rounds) && self.xgboost.rounds >= (has(oldSelf.xgboost.rounds) ? oldSelf.xgboost.rounds
                : 100) && (has(dyn(self.xgboost).params) ? has(dyn(oldSelf.xgboost).params) && [dyn(self.xgboost).params]
                == [dyn(oldSelf.xgboost).params] : !has(dyn(oldSelf.xgboost).params)) && (has(dyn(self.xgboost).earlyStoppingRounds)
                ? has(dyn(oldSelf.xgboost).earlyStoppingRounds) && [dyn(self.xgboost).earlyStoppingRounds]
                == [dyn(oldSelf.xgboost).earlyStoppingRounds] : !has(dyn(oldSelf.xgboost).earlyStoppingRounds))
                && (has(dyn(self.xgboost).from) ? has(dyn(oldSelf.xgboost).from) && [dyn(self.xgboost).from]
                == [dyn(oldSelf.xgboost).from] : !has(dyn(oldSelf.xgboost).from)) && (has(dyn(self.xgboost).quantiles)
                ? has(dyn(oldSelf.xgboost).quantiles) && [dyn(self.xgboost).quantiles] == [dyn(oldSelf.xgboost).quantiles]
                : !has(dyn(oldSelf.xgboost).quantiles)) && (has(dyn(self.xgboost).__function__) ? has(dyn(oldSelf.xgboost).__function__)
                && [dyn(self.xgboost).__function__] == [dyn(oldSelf.xgboost).__function__] : !has(dyn(oldSelf.xgboost).__function__))'
              message: xgboost cannot change, except that rounds can be raised while runPolicy.suspend
                is true
            - rule: '(has(self.torch) ? has(oldSelf.torch) && self.torch == oldSelf.torch : !has(oldSelf.torch))
                || oldSelf.runPolicy.suspend && !has(self.tune) && !has(self.xgboost) && has(self.torch)
                && has(oldSelf.torch) && has(self.torch.epochs) && self.torch.epochs >= (has(oldSelf.torch.epochs)
                ? oldSelf.torch.epochs : 20) && (has(dyn(self.torch).model) ? has(dyn(oldSelf.torch).model)
                && [dyn(self.torch).model] == [dyn(oldSelf.torch).model] : !has(dyn(oldSelf.torch).model))
                && (has(dyn(self.torch).hidden) ? has(dyn(oldSelf.torch).hidden) && [dyn(self.torch).hidden]
                == [dyn(oldSelf.torch).hidden] : !has(dyn(oldSelf.torch).hidden)) && (has(dyn(self.torch).batchSize)
                ? has(dyn(oldSelf.torch).batchSize) && [dyn(self.torch).batchSize] == [dyn(oldSelf.torch).batchSize]
                : !has(dyn(oldSelf.torch).batchSize)) && (has(dyn(self.torch).learningRate) ? has(dyn(oldSelf.torch).learningRate)
                && [dyn(self.torch).learningRate] == [dyn(oldSelf.torch).learningRate] : !has(dyn(oldSelf.torch).learningRate))
                && (has(dyn(self.torch).dropout) ? has(dyn(oldSelf.torch).dropout) && [dyn(self.torch).dropout]
                == [dyn(oldSelf.torch).dropout] : !has(dyn(oldSelf.torch).dropout)) && (has(dyn(self.torch).weightDecay)
                ? has(dyn(oldSelf.torch).weightDecay) && [dyn(self.torch).weightDecay] == [dyn(oldSelf.torch).weightDecay]
                : !has(dyn(oldSelf.torch).weightDecay)) && (has(dyn(self.torch).metric) ? has(dyn(oldSelf.torch).metric)
                && [dyn(self.torch).metric] == [dyn(oldSelf.torch).metric] : !has(dyn(oldSelf.torch).metric))
                && (has(dyn(self.torch).earlyStoppingEpochs) ? has(dyn(oldSelf.torch).earlyStoppingEpochs)
                && [dyn(self.torch).earlyStoppingEpochs] == [dyn(oldSelf.torch).earlyStoppingEpochs] :
                !has(dyn(oldSelf.torch).earlyStoppingEpochs)) && (has(dyn(self.torch).from) ? has(dyn(oldSelf.torch).from)
                && [dyn(self.torch).from] == [dyn(oldSelf.torch).from] : !has(dyn(oldSelf.torch).from))
                && (has(dyn(self.torch).__function__) ? has(dyn(oldSelf.torch).__function__) && [dyn(self.torch).__function__]
                == [dyn(oldSelf.torch).__function__] : !has(dyn(oldSelf.torch).__function__)) && (has(dyn(self.torch).params)
                ? has(dyn(oldSelf.torch).params) && [dyn(self.torch).params] == [dyn(oldSelf.torch).params]
                : !has(dyn(oldSelf.torch).params)) && (has(dyn(self.torch).uncheckedTensors) ? has(dyn(oldSelf.torch).uncheckedTensors)
                && [dyn(self.torch).uncheckedTensors] == [dyn(oldSelf.torch).uncheckedTensors] : !has(dyn(oldSelf.torch).uncheckedTensors))'
              message: torch cannot change, except that epochs can be raised while runPolicy.suspend is
                true
            - rule: '(has(self.predict) ? has(oldSelf.predict) && self.predict == oldSelf.predict : !has(oldSelf.predict))'
              message: predict cannot change; create a new job
            - rule: '(has(self.partition) ? has(oldSelf.partition) && self.partition == oldSelf.partition
                : !has(oldSelf.partition))'
              message: partition cannot change; create a new job
            - rule: '(has(self.gnn) ? has(oldSelf.gnn) && self.gnn == oldSelf.gnn : !has(oldSelf.gnn))
                || oldSelf.runPolicy.suspend && !has(self.tune) && !has(self.xgboost) && !has(self.torch)
                && has(self.gnn) && has(oldSelf.gnn) && has(self.gnn.epochs) && self.gnn.epochs >= (has(oldSelf.gnn.epochs)
                ? oldSelf.gnn.epochs : 20) && (has(dyn(self.gnn).model) ? has(dyn(oldSelf.gnn).model)
                && [dyn(self.gnn).model] == [dyn(oldSelf.gnn).model] : !has(dyn(oldSelf.gnn).model)) &&
                (has(dyn(self.gnn).task) ? has(dyn(oldSelf.gnn).task) && [dyn(self.gnn).task] == [dyn(oldSelf.gnn).task]
                : !has(dyn(oldSelf.gnn).task)) && (has(dyn(self.gnn).nodeType) ? has(dyn(oldSelf.gnn).nodeType)
                && [dyn(self.gnn).nodeType] == [dyn(oldSelf.gnn).nodeType] : !has(dyn(oldSelf.gnn).nodeType))
                && (has(dyn(self.gnn).problem) ? has(dyn(oldSelf.gnn).problem) && [dyn(self.gnn).problem]
                == [dyn(oldSelf.gnn).problem] : !has(dyn(oldSelf.gnn).problem)) && (has(dyn(self.gnn).edgeType)
                ? has(dyn(oldSelf.gnn).edgeType) && [dyn(self.gnn).edgeType] == [dyn(oldSelf.gnn).edgeType]
                : !has(dyn(oldSelf.gnn).edgeType)) && (has(dyn(self.gnn).validationFraction) ? has(dyn(oldSelf.gnn).validationFraction)
                && [dyn(self.gnn).validationFraction] == [dyn(oldSelf.gnn).validationFraction] : !has(dyn(oldSelf.gnn).validationFraction))
                && (has(dyn(self.gnn).testFraction) ? has(dyn(oldSelf.gnn).testFraction) && [dyn(self.gnn).testFraction]
                == [dyn(oldSelf.gnn).testFraction] : !has(dyn(oldSelf.gnn).testFraction)) && (has(dyn(self.gnn).embeddings)
                ? has(dyn(oldSelf.gnn).embeddings) && [dyn(self.gnn).embeddings] == [dyn(oldSelf.gnn).embeddings]
                : !has(dyn(oldSelf.gnn).embeddings)) && (has(dyn(self.gnn).learnedWidth) ? has(dyn(oldSelf.gnn).learnedWidth)
                && [dyn(self.gnn).learnedWidth] == [dyn(oldSelf.gnn).learnedWidth] : !has(dyn(oldSelf.gnn).learnedWidth))
                && (has(dyn(self.gnn).hidden) ? has(dyn(oldSelf.gnn).hidden) && [dyn(self.gnn).hidden]
                == [dyn(oldSelf.gnn).hidden] : !has(dyn(oldSelf.gnn).hidden)) && (has(dyn(self.gnn).fanout)
                ? has(dyn(oldSelf.gnn).fanout) && [dyn(self.gnn).fanout] == [dyn(oldSelf.gnn).fanout]
                : !has(dyn(oldSelf.gnn).fanout)) && (has(dyn(self.gnn).earlyStoppingEpochs) ? has(dyn(oldSelf.gnn).earlyStoppingEpochs)
                && [dyn(self.gnn).earlyStoppingEpochs] == [dyn(oldSelf.gnn).earlyStoppingEpochs] : !has(dyn(oldSelf.gnn).earlyStoppingEpochs))
                && (has(dyn(self.gnn).batchSize) ? has(dyn(oldSelf.gnn).batchSize) && [dyn(self.gnn).batchSize]
                == [dyn(oldSelf.gnn).batchSize] : !has(dyn(oldSelf.gnn).batchSize)) && (has(dyn(self.gnn).learningRate)
                ? has(dyn(oldSelf.gnn).learningRate) && [dyn(self.gnn).learningRate] == [dyn(oldSelf.gnn).learningRate]
                : !has(dyn(oldSelf.gnn).learningRate)) && (has(dyn(self.gnn).dropout) ? has(dyn(oldSelf.gnn).dropout)
                && [dyn(self.gnn).dropout] == [dyn(oldSelf.gnn).dropout] : !has(dyn(oldSelf.gnn).dropout))
                && (has(dyn(self.gnn).weightDecay) ? has(dyn(oldSelf.gnn).weightDecay) && [dyn(self.gnn).weightDecay]
                == [dyn(oldSelf.gnn).weightDecay] : !has(dyn(oldSelf.gnn).weightDecay)) && (has(dyn(self.gnn).cacheFraction)
                ? has(dyn(oldSelf.gnn).cacheFraction) && [dyn(self.gnn).cacheFraction] == [dyn(oldSelf.gnn).cacheFraction]
                : !has(dyn(oldSelf.gnn).cacheFraction)) && (has(dyn(self.gnn).from) ? has(dyn(oldSelf.gnn).from)
                && [dyn(self.gnn).from] == [dyn(oldSelf.gnn).from] : !has(dyn(oldSelf.gnn).from))'
              message: gnn cannot change, except that epochs can be raised while runPolicy.suspend is
                true
            - rule: '(has(self.command) ? has(oldSelf.command) && self.command == oldSelf.command : !has(oldSelf.command))'
              message: command cannot change; create a new job
            - rule: '(has(self.masterPort) ? has(oldSelf.masterPort) && self.masterPort == oldSelf.masterPort
                : !has(oldSelf.masterPort))'
              message: masterPort cannot change; create a new job
            - rule: '(has(self.workerPort) ? has(oldSelf.workerPort) && self.workerPort == oldSelf.workerPort
                : !has(oldSelf.workerPort))'
              message: workerPort cannot change; create a new job
            - rule: '(has(self.output) ? has(oldSelf.output) && self.output == oldSelf.output : !has(oldSelf.output))'
              message: output cannot change; create a new job
            - rule: '(has(self.tune) ? has(oldSelf.tune) && self.tune == oldSelf.tune : !has(oldSelf.tune))
                || oldSelf.runPolicy.suspend && has(self.tune) && has(oldSelf.tune) && has(self.tune.trials)
                && self.tune.trials >= (has(oldSelf.tune.trials) ? oldSelf.tune.trials : 40) && (has(dyn(self.tune).folds)
                ? has(dyn(oldSelf.tune).folds) && [dyn(self.tune).folds] == [dyn(oldSelf.tune).folds]
                : !has(dyn(oldSelf.tune).folds)) && (has(dyn(self.tune).metric) ? has(dyn(oldSelf.tune).metric)
                && [dyn(self.tune).metric] == [dyn(oldSelf.tune).metric] : !has(dyn(oldSelf.tune).metric))
                && (has(dyn(self.tune).goal) ? has(dyn(oldSelf.tune).goal) && [dyn(self.tune).goal] ==
                [dyn(oldSelf.tune).goal] : !has(dyn(oldSelf.tune).goal)) && (has(dyn(self.tune).space)
                ? has(dyn(oldSelf.tune).space) && [dyn(self.tune).space] == [dyn(oldSelf.tune).space]
                : !has(dyn(oldSelf.tune).space)) && (has(dyn(self.tune).prune) ? has(dyn(oldSelf.tune).prune)
                && [dyn(self.tune).prune] == [dyn(oldSelf.tune).prune] : !has(dyn(oldSelf.tune).prune))'
              message: tune cannot change, except that trials can be raised while runPolicy.suspend is
                true
            - rule: '(has(self.threshold) ? has(oldSelf.threshold) && self.threshold == oldSelf.threshold
                : !has(oldSelf.threshold))'
              message: threshold cannot change; create a new job
            - rule: '(has(self.qualityGate) ? has(oldSelf.qualityGate) && self.qualityGate == oldSelf.qualityGate
                : !has(oldSelf.qualityGate))'
              message: qualityGate cannot change; create a new job
            - rule: '(has(self.tracking) ? has(oldSelf.tracking) && self.tracking == oldSelf.tracking
                : !has(oldSelf.tracking))'
              message: tracking cannot change; create a new job
            - rule: '(has(self.seed) ? has(oldSelf.seed) && self.seed == oldSelf.seed : !has(oldSelf.seed))'
              message: seed cannot change; create a new job
            - rule: 'oldSelf.runPolicy.suspend || (has(self.image) ? has(oldSelf.image) && self.image
                == oldSelf.image : !has(oldSelf.image))'
              message: image can change only while runPolicy.suspend is true
            - rule: 'oldSelf.runPolicy.suspend || (has(self.credentials) ? has(oldSelf.credentials) &&
                self.credentials == oldSelf.credentials : !has(oldSelf.credentials))'
              message: credentials can change only while runPolicy.suspend is true
            - rule: 'oldSelf.runPolicy.suspend || (has(self.resources) ? has(oldSelf.resources) && self.resources
                == oldSelf.resources : !has(oldSelf.resources))'
              message: resources can change only while runPolicy.suspend is true
            - rule: 'oldSelf.runPolicy.suspend || (has(self.template) ? has(oldSelf.template) && self.template
                == oldSelf.template : !has(oldSelf.template))'
              message: template can change only while runPolicy.suspend is true
            - rule: 'oldSelf.runPolicy.suspend || (has(self.masterTemplate) ? has(oldSelf.masterTemplate)
                && self.masterTemplate == oldSelf.masterTemplate : !has(oldSelf.masterTemplate))'
              message: masterTemplate can change only while runPolicy.suspend is true
            - rule: 'oldSelf.runPolicy.suspend || (has(self.workerTemplate) ? has(oldSelf.workerTemplate)
                && self.workerTemplate == oldSelf.workerTemplate : !has(oldSelf.workerTemplate))'
              message: workerTemplate can change only while runPolicy.suspend is true
          status:
            description: What the operator has seen and decided.
            type: object
            properties:
              phase:
                description: Pending, Running, Restarting, Suspended, Succeeded or Failed.
                enum:
                - Pending
                - Running
                - Restarting
                - Suspended
                - Succeeded
                - Failed
                type: string
              reason:
                description: What holds the job up or has ended it, in one word.
                type: string
              message:
                description: The same in a sentence, with the rank or the pod.
                type: string
              attempt:
                description: The number of the current attempt, counting from 1.
                type: integer
              replicas:
                description: The ranks of the current attempt. With `minReplicas`, they may be fewer than
                  asked for.
                type: integer
              minReplicas:
                description: The fewest ranks that it will run on, after it ran out of memory or disk
                  on fewer.
                type: integer
              growths:
                description: How often the job has lately grown. Each time doubles the wait before it
                  may grow again.
                type: integer
              wait:
                description: The room that a job lacks, which gives it a place among the jobs that take
                  turns.
                required:
                - ranks
                - shapes
                type: object
                properties:
                  ranks:
                    description: The fewest ranks that it can run on.
                    type: integer
                  shapes:
                    description: What its master and, if that differs, a worker ask of a node. Amounts
                      are thousandths.
                    type: array
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  lacks:
                    description: The resources that there is too little of.
                    type: array
                    items:
                      type: string
                  quota:
                    description: Whether it is the namespace's quota that has too little, and not the
                      nodes.
                    type: boolean
                  reservedNodes:
                    description: The nodes that the current attempt leaves to older jobs.
                    type: array
                    items:
                      type: string
                  doubtedSince:
                    description: Since when it has seemed that it would not fit even if all other jobs
                      ended.
                    format: date-time
                    type: string
                  asideUntil:
                    description: Until when it lets younger jobs pass for that reason.
                    format: date-time
                    type: string
                  tryingSince:
                    description: Since when it has tried one attempt after another. `startupDeadlineSeconds`
                      spans them.
                    format: date-time
                    type: string
                  claim:
                    description: The claim that ties all its ranks to one node.
                    type: string
                  triedNodes:
                    description: The nodes that had room for the master, but not for all who share that
                      claim.
                    type: array
                    items:
                      type: string
                  searchAfter:
                    description: When to look again for such a node, or for one that holds a large master.
                    format: date-time
                    type: string
              failures:
                description: The attempts that crashed. The job fails when they exceed `backoffLimit`.
                type: integer
              disruptions:
                description: The attempts lost to evictions, preemptions, deleted pods and lost nodes.
                type: integer
              restarts:
                description: How often the ranks were restarted, after a crash or a disruption.
                type: integer
              history:
                description: The first broken attempt and the latest ones, ten at most.
                type: array
                items:
                  description: An attempt that did not succeed, and the rank that failed first.
                  required:
                  - attempt
                  - fault
                  - reason
                  - message
                  - rank
                  - pod
                  - endTime
                  type: object
                  properties:
                    attempt:
                      description: The number of the attempt.
                      type: integer
                    fault:
                      description: A Disruption spends no retry, a Crash spends one, and a Fatal error
                        ends the job.
                      enum:
                      - Disruption
                      - Crash
                      - Fatal
                      type: string
                    reason:
                      description: The cause, in one word.
                      type: string
                    message:
                      description: The cause, in a sentence.
                      type: string
                    rank:
                      description: The rank that failed first, as opposed to the peers that fell over
                        it.
                      type: integer
                    pod:
                      description: The pod of that rank.
                      type: string
                    node:
                      description: The node that the pod was on.
                      type: string
                    exitCode:
                      description: The exit code of the container that failed; 128 + N for signal N.
                      type: integer
                    oomKilled:
                      description: Whether the container was killed for want of memory.
                      type: boolean
                    memory:
                      description: A rank's memory, in bytes, and how far the rank had come.
                      type: object
                      properties:
                        limit:
                          description: What it may use, if it has a limit.
                          minimum: 0
                          type: integer
                          maximum: 9007199254740992
                          exclusiveMaximum: true
                        used:
                          description: The most that its process was seen to use, a moment before the
                            end.
                          minimum: 0
                          type: integer
                          maximum: 9007199254740992
                          exclusiveMaximum: true
                        need:
                          description: The limit that it needs by its own estimate. Only built-in models
                            on tables make one.
                          minimum: 0
                          type: integer
                          maximum: 9007199254740992
                          exclusiveMaximum: true
                        needInMemory:
                          description: The higher limit with which it would not read its rows from scratch
                            disk.
                          minimum: 0
                          type: integer
                          maximum: 9007199254740992
                          exclusiveMaximum: true
                        replicas:
                          description: The ranks of its attempt.
                          minimum: 0
                          type: integer
                          maximum: 9007199254740992
                          exclusiveMaximum: true
                        replicasNeeded:
                          description: The ranks with which the present limit would do.
                          minimum: 0
                          type: integer
                          maximum: 9007199254740992
                          exclusiveMaximum: true
                        lean:
                          description: Whether it was already keeping as little in memory as it can.
                          type: boolean
                        stage:
                          description: What it was doing, such as `loading` or `training`.
                          maxLength: 64
                          type: string
                        step:
                          description: The rounds or rows done.
                          minimum: 0
                          type: integer
                          maximum: 9007199254740992
                          exclusiveMaximum: true
                        saved:
                          description: Whether a function had saved a checkpoint in this attempt.
                          type: boolean
                    logTail:
                      description: The end of the container's log.
                      type: string
                    endTime:
                      description: When the attempt was found broken.
                      format: date-time
                      type: string
              progress:
                description: What rank 0 of the current attempt last reported.
                required:
                - stage
                type: object
                properties:
                  stage:
                    description: What the ranks are doing, such as `loading` or `training`.
                    type: string
                  step:
                    description: The rounds or rows done.
                    type: integer
                  total:
                    description: The rounds or rows planned, when known.
                    type: integer
                  metrics:
                    description: The latest metrics, the leading one first.
                    type: object
                    additionalProperties:
                      type: number
                  awaiting:
                    description: While the ranks meet, the lowest one that has not come yet.
                    type: integer
                  trackingUrl:
                    description: The page of the job's MLflow run. A status has it in its own `trackingUrl`.
                    type: string
              progressSummary:
                description: The progress in a few characters, such as `training 40/100`.
                type: string
              metricSummary:
                description: The leading metric in a few characters, such as `auc=0.9275`.
                type: string
              trackingUrl:
                description: The page of the job's MLflow run, from when rank 0 reports it.
                type: string
              result:
                description: What the job produced.
                required:
                - output
                type: object
                properties:
                  output:
                    description: Where the result is.
                    type: string
                  rows:
                    description: The rows read, by table.
                    type: object
                    additionalProperties:
                      type: integer
                  metrics:
                    description: Metrics of the whole data set, by table and name, the leading one first.
                    type: object
                    additionalProperties:
                      type: object
                      additionalProperties:
                        type: number
                  weighted:
                    description: The tables whose `metrics` are weighted by `data.weight`.
                    type: array
                    items:
                      type: string
                  unweightedMetrics:
                    description: The metrics of those tables with every row counting the same.
                    type: object
                    additionalProperties:
                      type: object
                      additionalProperties:
                        type: number
                  headline:
                    description: A model's leading metric, on the test rows or else the validation or
                      the training rows.
                    required:
                    - table
                    - metric
                    - value
                    type: object
                    properties:
                      table:
                        description: Which rows these are.
                        type: string
                      metric:
                        description: The metric's name.
                        type: string
                      value:
                        description: The model's figure.
                        type: number
                      baseline:
                        description: That of a constant; when ranking, of a random order; for links, of
                          popularity.
                        type: number
                      low:
                        description: The lower end of the 95% confidence interval of `value`.
                        type: number
                      high:
                        description: The upper end of that interval.
                        type: number
                  positiveClass:
                    description: Of two classes, the one that precision, recall and a threshold are about.
                    required:
                    - name
                    - share
                    type: object
                    properties:
                      name:
                        description: The class, as text.
                        type: string
                      share:
                        description: Its share of the training rows, without any weights.
                        type: number
                  search:
                    description: What `tune` has found.
                    required:
                    - trials
                    - folds
                    - metric
                    - value
                    - chosen
                    type: object
                    properties:
                      trials:
                        description: The trials that were made.
                        type: integer
                      folds:
                        description: The parts of the rows that each was validated on.
                        type: integer
                      metric:
                        description: What decided.
                        type: string
                      value:
                        description: Its mean over the folds for what was chosen. The more trials, the
                          more optimistic it is.
                        type: number
                      spread:
                        description: Its standard deviation over the folds.
                        type: number
                      chosen:
                        description: The number of the best trial, or those of the trials that were blended.
                        type: array
                        items:
                          type: integer
                  tracking:
                    description: The job's run in MLflow.
                    required:
                    - runId
                    type: object
                    properties:
                      runId:
                        description: The run's id.
                        type: string
                      url:
                        description: The run's page, at the address that rank 0 was given.
                        type: string
                      modelUri:
                        description: The version that was registered, such as `models:/churn/3`.
                        type: string
                      complete:
                        description: Whether everything was logged, and the model registered if the job
                          asked for that.
                        type: boolean
                      problem:
                        description: What was not logged, and why.
                        type: string
                  threshold:
                    description: The probability above which the model predicts the positive class, if
                      the job set one.
                    type: number
                  rounds:
                    description: The boosting rounds in the saved model.
                    type: integer
                  epochs:
                    description: The epochs that the saved network has been through.
                    type: integer
                  notes:
                    description: What a reader of these figures should know, such as how they were measured.
                    type: array
                    items:
                      type: string
                  edgeCut:
                    description: The share of a partition's edges that lie between parts.
                    type: number
                  balance:
                    description: The nodes in a partition's largest part, over those in the mean part.
                    type: number
              conditions:
                description: One condition for each phase that the job has been in, but for Pending.
                type: array
                items:
                  description: A standard Kubernetes condition.
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                  type: object
                  properties:
                    type:
                      description: Running, Restarting, Suspended, Succeeded or Failed.
                      type: string
                    status:
                      description: Whether the job is in that phase.
                      enum:
                      - 'True'
                      - 'False'
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    message:
                      description: Why, in a sentence.
                      type: string
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
              startTime:
                description: When the job started or was last resumed. `activeDeadlineSeconds` counts
                  from here.
                format: date-time
                type: string
              completionTime:
                description: When the job succeeded or failed.
                format: date-time
                type: string
              attemptStartTime:
                description: When the current attempt began or left its queue. Unset while old pods are
                  stopping.
                format: date-time
                type: string
              specDigest:
                description: Identifies the spec that the current attempt runs.
                type: string
              workerImage:
                description: The image of ranks for which the spec names none. Once the job has run, it
                  keeps this one.
                type: string
              queued:
                description: Whether the current attempt waits to be admitted by its queue.
                type: boolean
              podsCreated:
                description: Whether all pods of the current attempt have existed, so that a missing one
                  was lost.
                type: boolean
              succeededRanks:
                description: The ranks that have finished while others still run. Their pods may be deleted.
                type: array
                items:
                  type: integer
              jobDefaults:
                description: The cluster's defaults when the job was first seen. Later changes do not
                  reach this job.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              observedGeneration:
                description: The generation of the spec that this status is about.
                type: integer
        x-kubernetes-validations:
        - rule: size(self.metadata.name) <= 63
          message: a job's name has at most 63 characters
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: disttrainingjobs.disttrain.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - disttrain.dev
      apiVersions:
      - '*'
      resources:
      - disttrainingjobs
      operations:
      - CREATE
      - UPDATE
  matchConditions:
  - name: spec-changed
    expression: oldObject == null || object.spec != oldObject.spec
  validations:
  - expression: size(bytes('%s'.format([dyn(object.spec)]))) <= 102400
    message: the spec is larger than 100 KiB; name a folder or a glob in place of many files, and use
      ignore in place of many features
  - expression: '!has(dyn(object.spec).data) || !has(dyn(dyn(object.spec).data).train) || (type(dyn(dyn(object.spec).data).train)
      == list ? dyn(dyn(object.spec).data).train : [dyn(dyn(object.spec).data).train]).all(text, type(text)
      == string && text.trim() != '''' && (!text.contains(''://'') || (text.matches(''^(pvc|oss|s3|gs|az|abfss|odps|iceberg|sklearn)://[^/@:]+(/|$)'')
      || text.matches(''^abfss://[^/@:]+@[a-z0-9]+[.]dfs[.]core[.](windows[.]net|chinacloudapi[.]cn|usgovcloudapi[.]net)(/|$)''))
      && !text.matches(''^pvc://(.*/)?[.][.](/|$)'')))'
    message: spec.data.train takes a path or one of pvc://, oss://, s3://, gs://, az://, abfss://, odps://,
      iceberg://, sklearn://, with no keys or endpoint (use credentials) and no .. in a claim
  - expression: '!has(dyn(object.spec).data) || !has(dyn(dyn(object.spec).data).validation) || (type(dyn(dyn(object.spec).data).validation)
      == list ? dyn(dyn(object.spec).data).validation : [dyn(dyn(object.spec).data).validation]).all(text,
      type(text) == string && text.trim() != '''' && (!text.contains(''://'') || (text.matches(''^(pvc|oss|s3|gs|az|abfss|odps|iceberg|sklearn)://[^/@:]+(/|$)'')
      || text.matches(''^abfss://[^/@:]+@[a-z0-9]+[.]dfs[.]core[.](windows[.]net|chinacloudapi[.]cn|usgovcloudapi[.]net)(/|$)''))
      && !text.matches(''^pvc://(.*/)?[.][.](/|$)'')))'
    message: spec.data.validation takes a path or one of pvc://, oss://, s3://, gs://, az://, abfss://,
      odps://, iceberg://, sklearn://, with no keys or endpoint (use credentials) and no .. in a claim
  - expression: '!has(dyn(object.spec).data) || !has(dyn(dyn(object.spec).data).test) || (type(dyn(dyn(object.spec).data).test)
      == list ? dyn(dyn(object.spec).data).test : [dyn(dyn(object.spec).data).test]).all(text, type(text)
      == string && text.trim() != '''' && (!text.contains(''://'') || (text.matches(''^(pvc|oss|s3|gs|az|abfss|odps|iceberg|sklearn)://[^/@:]+(/|$)'')
      || text.matches(''^abfss://[^/@:]+@[a-z0-9]+[.]dfs[.]core[.](windows[.]net|chinacloudapi[.]cn|usgovcloudapi[.]net)(/|$)''))
      && !text.matches(''^pvc://(.*/)?[.][.](/|$)'')))'
    message: spec.data.test takes a path or one of pvc://, oss://, s3://, gs://, az://, abfss://, odps://,
      iceberg://, sklearn://, with no keys or endpoint (use credentials) and no .. in a claim
  - expression: '!has(dyn(object.spec).graph) || !has(dyn(dyn(object.spec).graph).nodes) || dyn(dyn(object.spec).graph).nodes.all(item,
      !has(dyn(item).source) || (type(dyn(item).source) == list ? dyn(item).source : [dyn(item).source]).all(text,
      type(text) == string && text.trim() != '''' && (!text.contains(''://'') || (text.matches(''^(pvc|oss|s3|gs|az|abfss|odps|iceberg|sklearn)://[^/@:]+(/|$)'')
      || text.matches(''^abfss://[^/@:]+@[a-z0-9]+[.]dfs[.]core[.](windows[.]net|chinacloudapi[.]cn|usgovcloudapi[.]net)(/|$)''))
      && !text.matches(''^pvc://(.*/)?[.][.](/|$)''))))'
    message: spec.graph.nodes[].source takes a path or one of pvc://, oss://, s3://, gs://, az://, abfss://,
      odps://, iceberg://, sklearn://, with no keys or endpoint (use credentials) and no .. in a claim
  - expression: '!has(dyn(object.spec).graph) || !has(dyn(dyn(object.spec).graph).edges) || dyn(dyn(object.spec).graph).edges.all(item,
      !has(dyn(item).source) || (type(dyn(item).source) == list ? dyn(item).source : [dyn(item).source]).all(text,
      type(text) == string && text.trim() != '''' && (!text.contains(''://'') || (text.matches(''^(pvc|oss|s3|gs|az|abfss|odps|iceberg|sklearn)://[^/@:]+(/|$)'')
      || text.matches(''^abfss://[^/@:]+@[a-z0-9]+[.]dfs[.]core[.](windows[.]net|chinacloudapi[.]cn|usgovcloudapi[.]net)(/|$)''))
      && !text.matches(''^pvc://(.*/)?[.][.](/|$)''))))'
    message: spec.graph.edges[].source takes a path or one of pvc://, oss://, s3://, gs://, az://, abfss://,
      odps://, iceberg://, sklearn://, with no keys or endpoint (use credentials) and no .. in a claim
  - expression: '!has(dyn(object.spec).graph) || !has(dyn(dyn(object.spec).graph).chunked) || (type(dyn(dyn(object.spec).graph).chunked)
      == list ? dyn(dyn(object.spec).graph).chunked : [dyn(dyn(object.spec).graph).chunked]).all(text,
      type(text) == string && text.trim() != '''' && (!text.contains(''://'') || (text.matches(''^(pvc|oss|s3|gs|az|abfss)://[^/@:]+(/|$)'')
      || text.matches(''^abfss://[^/@:]+@[a-z0-9]+[.]dfs[.]core[.](windows[.]net|chinacloudapi[.]cn|usgovcloudapi[.]net)(/|$)''))
      && !text.matches(''^pvc://(.*/)?[.][.](/|$)'')))'
    message: spec.graph.chunked takes a path or one of pvc://, oss://, s3://, gs://, az://, abfss://,
      with no keys or endpoint (use credentials) and no .. in a claim
  - expression: '!has(dyn(object.spec).graph) || !has(dyn(dyn(object.spec).graph).partitioned) || (type(dyn(dyn(object.spec).graph).partitioned)
      == list ? dyn(dyn(object.spec).graph).partitioned : [dyn(dyn(object.spec).graph).partitioned]).all(text,
      type(text) == string && text.trim() != '''' && (!text.contains(''://'') || (text.matches(''^(pvc|oss|s3|gs|az|abfss)://[^/@:]+(/|$)'')
      || text.matches(''^abfss://[^/@:]+@[a-z0-9]+[.]dfs[.]core[.](windows[.]net|chinacloudapi[.]cn|usgovcloudapi[.]net)(/|$)''))
      && !text.matches(''^pvc://(.*/)?[.][.](/|$)'')))'
    message: spec.graph.partitioned takes a path or one of pvc://, oss://, s3://, gs://, az://, abfss://,
      with no keys or endpoint (use credentials) and no .. in a claim
  - expression: '!has(dyn(object.spec).xgboost) || !has(dyn(dyn(object.spec).xgboost).from) || (type(dyn(dyn(object.spec).xgboost).from)
      == list ? dyn(dyn(object.spec).xgboost).from : [dyn(dyn(object.spec).xgboost).from]).all(text, type(text)
      == string && text.trim() != '''' && (!text.contains(''://'') || (text.matches(''^(pvc|oss|s3|gs|az|abfss)://[^/@:]+(/|$)'')
      || text.matches(''^abfss://[^/@:]+@[a-z0-9]+[.]dfs[.]core[.](windows[.]net|chinacloudapi[.]cn|usgovcloudapi[.]net)(/|$)''))
      && !text.matches(''^pvc://(.*/)?[.][.](/|$)'')))'
    message: spec.xgboost.from takes a path or one of pvc://, oss://, s3://, gs://, az://, abfss://, with
      no keys or endpoint (use credentials) and no .. in a claim
  - expression: '!has(dyn(object.spec).torch) || !has(dyn(dyn(object.spec).torch).from) || (type(dyn(dyn(object.spec).torch).from)
      == list ? dyn(dyn(object.spec).torch).from : [dyn(dyn(object.spec).torch).from]).all(text, type(text)
      == string && text.trim() != '''' && (!text.contains(''://'') || (text.matches(''^(pvc|oss|s3|gs|az|abfss)://[^/@:]+(/|$)'')
      || text.matches(''^abfss://[^/@:]+@[a-z0-9]+[.]dfs[.]core[.](windows[.]net|chinacloudapi[.]cn|usgovcloudapi[.]net)(/|$)''))
      && !text.matches(''^pvc://(.*/)?[.][.](/|$)'')))'
    message: spec.torch.from takes a path or one of pvc://, oss://, s3://, gs://, az://, abfss://, with
      no keys or endpoint (use credentials) and no .. in a claim
  - expression: '!has(dyn(object.spec).predict) || !has(dyn(dyn(object.spec).predict).model) || (type(dyn(dyn(object.spec).predict).model)
      == list ? dyn(dyn(object.spec).predict).model : [dyn(dyn(object.spec).predict).model]).all(text,
      type(text) == string && text.trim() != '''' && (!text.contains(''://'') || (text.matches(''^(pvc|oss|s3|gs|az|abfss)://[^/@:]+(/|$)'')
      || text.matches(''^abfss://[^/@:]+@[a-z0-9]+[.]dfs[.]core[.](windows[.]net|chinacloudapi[.]cn|usgovcloudapi[.]net)(/|$)''))
      && !text.matches(''^pvc://(.*/)?[.][.](/|$)'')))'
    message: spec.predict.model takes a path or one of pvc://, oss://, s3://, gs://, az://, abfss://,
      with no keys or endpoint (use credentials) and no .. in a claim
  - expression: '!has(dyn(object.spec).predict) || !has(dyn(dyn(object.spec).predict).input) || (type(dyn(dyn(object.spec).predict).input)
      == list ? dyn(dyn(object.spec).predict).input : [dyn(dyn(object.spec).predict).input]).all(text,
      type(text) == string && text.trim() != '''' && (!text.contains(''://'') || (text.matches(''^(pvc|oss|s3|gs|az|abfss|odps|iceberg|sklearn)://[^/@:]+(/|$)'')
      || text.matches(''^abfss://[^/@:]+@[a-z0-9]+[.]dfs[.]core[.](windows[.]net|chinacloudapi[.]cn|usgovcloudapi[.]net)(/|$)''))
      && !text.matches(''^pvc://(.*/)?[.][.](/|$)'')))'
    message: spec.predict.input takes a path or one of pvc://, oss://, s3://, gs://, az://, abfss://,
      odps://, iceberg://, sklearn://, with no keys or endpoint (use credentials) and no .. in a claim
  - expression: '!has(dyn(object.spec).partition) || !has(dyn(dyn(object.spec).partition).assignments)
      || (type(dyn(dyn(object.spec).partition).assignments) == list ? dyn(dyn(object.spec).partition).assignments
      : [dyn(dyn(object.spec).partition).assignments]).all(text, type(text) == string && text.trim() !=
      '''' && (!text.contains(''://'') || (text.matches(''^(pvc|oss|s3|gs|az|abfss)://[^/@:]+(/|$)'')
      || text.matches(''^abfss://[^/@:]+@[a-z0-9]+[.]dfs[.]core[.](windows[.]net|chinacloudapi[.]cn|usgovcloudapi[.]net)(/|$)''))
      && !text.matches(''^pvc://(.*/)?[.][.](/|$)'')))'
    message: spec.partition.assignments takes a path or one of pvc://, oss://, s3://, gs://, az://, abfss://,
      with no keys or endpoint (use credentials) and no .. in a claim
  - expression: '!has(dyn(object.spec).gnn) || !has(dyn(dyn(object.spec).gnn).from) || (type(dyn(dyn(object.spec).gnn).from)
      == list ? dyn(dyn(object.spec).gnn).from : [dyn(dyn(object.spec).gnn).from]).all(text, type(text)
      == string && text.trim() != '''' && (!text.contains(''://'') || (text.matches(''^(pvc|oss|s3|gs|az|abfss)://[^/@:]+(/|$)'')
      || text.matches(''^abfss://[^/@:]+@[a-z0-9]+[.]dfs[.]core[.](windows[.]net|chinacloudapi[.]cn|usgovcloudapi[.]net)(/|$)''))
      && !text.matches(''^pvc://(.*/)?[.][.](/|$)'')))'
    message: spec.gnn.from takes a path or one of pvc://, oss://, s3://, gs://, az://, abfss://, with
      no keys or endpoint (use credentials) and no .. in a claim
  - expression: '!has(dyn(object.spec).output) || (type(dyn(object.spec).output) == list ? dyn(object.spec).output
      : [dyn(object.spec).output]).all(text, type(text) == string && text.trim() != '''' && (!text.contains(''://'')
      || (text.matches(''^(pvc|oss|s3|gs|az|abfss)://[^/@:]+(/|$)'') || text.matches(''^abfss://[^/@:]+@[a-z0-9]+[.]dfs[.]core[.](windows[.]net|chinacloudapi[.]cn|usgovcloudapi[.]net)(/|$)''))
      && !text.matches(''^pvc://(.*/)?[.][.](/|$)'')))'
    message: spec.output takes a path or one of pvc://, oss://, s3://, gs://, az://, abfss://, with no
      keys or endpoint (use credentials) and no .. in a claim
  - expression: '(!has(dyn(object.spec).tune) || !has(dyn(dyn(object.spec).tune).space) || dyn(dyn(object.spec).tune).space.all(name,
      type(dyn(dyn(dyn(object.spec).tune).space[name])) == list || type(dyn(dyn(dyn(object.spec).tune).space[name]))
      == map && has(dyn(dyn(dyn(object.spec).tune).space[name]).min) && has(dyn(dyn(dyn(object.spec).tune).space[name]).max)
      && dyn(dyn(dyn(object.spec).tune).space[name]).all(key, key in ["min", "max", "log", "integer"])
      && (type(dyn(dyn(dyn(object.spec).tune).space[name])) == list ? dyn(dyn(dyn(object.spec).tune).space[name])
      : [dyn(dyn(dyn(object.spec).tune).space[name]).min, dyn(dyn(dyn(object.spec).tune).space[name]).max]).all(number,
      (type(number) == int || type(number) == double)) && double(dyn(dyn(dyn(object.spec).tune).space[name]).min)
      < double(dyn(dyn(dyn(object.spec).tune).space[name]).max) && !(has(dyn(dyn(dyn(object.spec).tune).space[name]).log)
      && dyn(dyn(dyn(object.spec).tune).space[name]).log == true && double(dyn(dyn(dyn(object.spec).tune).space[name]).min)
      <= 0.0)))'
    message: 'each entry of tune.space must be a range, such as {min: 1, max: 9}, or a list of values;
      min is below max, and with log above 0'
  - expression: '!has(dyn(object.spec).xgboost) || has(dyn(dyn(object.spec).xgboost).function) || (!has(dyn(object.spec).tune)
      || !has(dyn(dyn(object.spec).tune).space) || dyn(dyn(object.spec).tune).space.all(name, !has(dyn(dyn(object.spec).xgboost).params)
      || !(name in dyn(dyn(object.spec).xgboost).params)))'
    message: tune.space has a parameter that xgboost.params sets; search it or set it, not both
  - expression: '!has(dyn(object.spec).xgboost) || has(dyn(dyn(object.spec).xgboost).function) || (!has(dyn(object.spec).tune)
      || !has(dyn(dyn(object.spec).tune).space) || dyn(dyn(object.spec).tune).space.all(name, name in
      ["eta", "gamma", "alpha", "lambda", "min_child_weight", "max_delta_step", "scale_pos_weight", "subsample",
      "colsample_bytree", "colsample_bylevel", "colsample_bynode", "rate_drop", "skip_drop", "max_depth",
      "max_leaves", "max_cat_threshold", "max_cat_to_onehot", "num_parallel_tree", "max_cached_hist_node",
      "max_bin", "tree_method", "grow_policy", "sampling_method", "multi_strategy", "sample_type", "normalize_type",
      "one_drop", "learning_rate", "min_split_loss", "reg_alpha", "reg_lambda"]))'
    message: tune.space for xgboost can have alpha, colsample_bylevel, colsample_bynode, colsample_bytree,
      eta, gamma, grow_policy, lambda, max_bin, max_cached_hist_node, max_cat_threshold, max_cat_to_onehot,
      max_delta_step, max_depth, max_leaves, min_child_weight, multi_strategy, normalize_type, num_parallel_tree,
      one_drop, rate_drop, sample_type, sampling_method, scale_pos_weight, skip_drop, subsample, tree_method
  - expression: '!has(dyn(object.spec).xgboost) || has(dyn(dyn(object.spec).xgboost).function) || (!has(dyn(object.spec).tune)
      || !has(dyn(dyn(object.spec).tune).space) || dyn(dyn(object.spec).tune).space.all(name, name in
      ["eta", "gamma", "alpha", "lambda", "min_child_weight", "max_delta_step", "scale_pos_weight", "subsample",
      "colsample_bytree", "colsample_bylevel", "colsample_bynode", "rate_drop", "skip_drop", "max_depth",
      "max_leaves", "max_cat_threshold", "max_cat_to_onehot", "num_parallel_tree", "max_cached_hist_node",
      "max_bin", "learning_rate", "min_split_loss", "reg_alpha", "reg_lambda"] ? [{"eta": [0.0, 3.4e+38,
      0.0], "gamma": [0.0, 3.4e+38, 0.0], "alpha": [0.0, 3.4e+38, 0.0], "lambda": [0.0, 3.4e+38, 0.0],
      "min_child_weight": [0.0, 3.4e+38, 0.0], "max_delta_step": [0.0, 3.4e+38, 0.0], "scale_pos_weight":
      [0.0, 3.4e+38, 0.0], "subsample": [1e-09, 1.0, 0.0], "colsample_bytree": [1e-09, 1.0, 0.0], "colsample_bylevel":
      [1e-09, 1.0, 0.0], "colsample_bynode": [1e-09, 1.0, 0.0], "rate_drop": [0.0, 1.0, 0.0], "skip_drop":
      [0.0, 1.0, 0.0], "max_depth": [0.0, 2147483647.0, 1.0], "max_leaves": [0.0, 2147483647.0, 1.0],
      "max_cat_threshold": [1.0, 2147483647.0, 1.0], "max_cat_to_onehot": [1.0, 2147483647.0, 1.0], "num_parallel_tree":
      [1.0, 2147483647.0, 1.0], "max_cached_hist_node": [1.0, 2147483647.0, 1.0], "max_bin": [4.0, 65536.0,
      1.0], "learning_rate": [0.0, 3.4e+38, 0.0], "min_split_loss": [0.0, 3.4e+38, 0.0], "reg_alpha":
      [0.0, 3.4e+38, 0.0], "reg_lambda": [0.0, 3.4e+38, 0.0]}[name]].all(limit, (type(dyn(dyn(dyn(object.spec).tune).space[name]))
      == list ? dyn(dyn(dyn(object.spec).tune).space[name]) : [dyn(dyn(dyn(object.spec).tune).space[name]).min,
      dyn(dyn(dyn(object.spec).tune).space[name]).max]).all(number, (type(number) == int || type(number)
      == double) && double(number) >= limit[0] && double(number) <= limit[1] && (limit[2] == 0.0 || double(number)
      == double(int(number))))) : !(name in ["eta", "gamma", "alpha", "lambda", "min_child_weight", "max_delta_step",
      "scale_pos_weight", "subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode", "rate_drop",
      "skip_drop", "max_depth", "max_leaves", "max_cat_threshold", "max_cat_to_onehot", "num_parallel_tree",
      "max_cached_hist_node", "max_bin", "tree_method", "grow_policy", "sampling_method", "multi_strategy",
      "sample_type", "normalize_type", "one_drop", "learning_rate", "min_split_loss", "reg_alpha", "reg_lambda"])
      || type(dyn(dyn(dyn(object.spec).tune).space[name])) == list))'
    message: tune.space has a value that xgboost cannot take; disttrain validate names it
  - expression: '!has(dyn(object.spec).torch) || has(dyn(dyn(object.spec).torch).function) || (!has(dyn(object.spec).tune)
      || !has(dyn(dyn(object.spec).tune).space) || dyn(dyn(object.spec).tune).space.all(name, name in
      ["hidden", "epochs", "batchSize", "learningRate", "dropout", "weightDecay"]))'
    message: tune.space for torch can have batchSize, dropout, epochs, hidden, learningRate, weightDecay
  - expression: '!has(dyn(object.spec).torch) || has(dyn(dyn(object.spec).torch).function) || (!has(dyn(object.spec).tune)
      || !has(dyn(dyn(object.spec).tune).space) || dyn(dyn(object.spec).tune).space.all(name, name in
      ["epochs", "batchSize", "learningRate", "dropout", "weightDecay"] ? [{"epochs": [1.0, 1000000.0,
      1.0], "batchSize": [1.0, 2147483647.0, 1.0], "learningRate": [1e-12, 1000.0, 0.0], "dropout": [0.0,
      0.99, 0.0], "weightDecay": [0.0, 1000.0, 0.0]}[name]].all(limit, (type(dyn(dyn(dyn(object.spec).tune).space[name]))
      == list ? dyn(dyn(dyn(object.spec).tune).space[name]) : [dyn(dyn(dyn(object.spec).tune).space[name]).min,
      dyn(dyn(dyn(object.spec).tune).space[name]).max]).all(number, (type(number) == int || type(number)
      == double) && double(number) >= limit[0] && double(number) <= limit[1] && (limit[2] == 0.0 || double(number)
      == double(int(number))))) : !(name in ["hidden", "epochs", "batchSize", "learningRate", "dropout",
      "weightDecay"]) || type(dyn(dyn(dyn(object.spec).tune).space[name])) == list))'
    message: tune.space has a value that torch cannot take; disttrain validate names it
  - expression: '!has(dyn(object.spec).gnn) || has(dyn(dyn(object.spec).gnn).function) || (!has(dyn(object.spec).tune)
      || !has(dyn(dyn(object.spec).tune).space) || dyn(dyn(object.spec).tune).space.all(name, name in
      ["hidden", "epochs", "batchSize", "learningRate", "dropout", "weightDecay", "fanout"]))'
    message: tune.space for gnn can have batchSize, dropout, epochs, fanout, hidden, learningRate, weightDecay
  - expression: '!has(dyn(object.spec).gnn) || has(dyn(dyn(object.spec).gnn).function) || (!has(dyn(object.spec).tune)
      || !has(dyn(dyn(object.spec).tune).space) || dyn(dyn(object.spec).tune).space.all(name, name in
      ["epochs", "batchSize", "learningRate", "dropout", "weightDecay"] ? [{"epochs": [1.0, 1000000.0,
      1.0], "batchSize": [1.0, 2147483647.0, 1.0], "learningRate": [1e-12, 1000.0, 0.0], "dropout": [0.0,
      0.99, 0.0], "weightDecay": [0.0, 1000.0, 0.0]}[name]].all(limit, (type(dyn(dyn(dyn(object.spec).tune).space[name]))
      == list ? dyn(dyn(dyn(object.spec).tune).space[name]) : [dyn(dyn(dyn(object.spec).tune).space[name]).min,
      dyn(dyn(dyn(object.spec).tune).space[name]).max]).all(number, (type(number) == int || type(number)
      == double) && double(number) >= limit[0] && double(number) <= limit[1] && (limit[2] == 0.0 || double(number)
      == double(int(number))))) : !(name in ["hidden", "epochs", "batchSize", "learningRate", "dropout",
      "weightDecay", "fanout"]) || type(dyn(dyn(dyn(object.spec).tune).space[name])) == list))'
    message: tune.space has a value that gnn cannot take; disttrain validate names it
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: disttrainingjobs.disttrain.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  policyName: disttrainingjobs.disttrain.dev
  validationActions:
  - Deny
