<configuration>
  <property><name>mapreduce.framework.name</name><value>yarn</value></property>
  <property><name>mapreduce.application.classpath</name><value>@LAB@/lib/*</value></property>
  <property><name>mapreduce.jvm.add-opens-as-default</name><value>true</value></property>
  <property><name>mapreduce.client.submit.file.replication</name><value>1</value></property>
  <property><name>mapreduce.map.speculative</name><value>false</value></property>
  <property><name>mapreduce.reduce.speculative</name><value>false</value></property>
  <property><name>yarn.app.mapreduce.am.command-opts</name><value>-Xmx512m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC</value></property>
  <property><name>yarn.app.mapreduce.am.scheduler.heartbeat.interval-ms</name><value>100</value></property>
  <!-- No history server: the client polls often enough to get the counters from the AM. -->
  <property><name>mapreduce.jobhistory.address</name><value></value></property>
  <property><name>mapreduce.client.completion.pollinterval</name><value>200</value></property>
  <property><name>mapreduce.client.progressmonitor.pollinterval</name><value>200</value></property>
</configuration>
