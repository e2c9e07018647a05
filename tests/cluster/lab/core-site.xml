<configuration>
  <property><name>fs.defaultFS</name><value>hdfs://node1:8020</value></property>
  <property><name>hadoop.tmp.dir</name><value>@LAB@/data</value></property>
  <!-- As Hadoop's guide to cluster set-up advises. A DataNode otherwise sends encrypted data 4 kB at a time. -->
  <property><name>io.file.buffer.size</name><value>131072</value></property>
  <!-- The daemons start together, so retry often. -->
  <property><name>ipc.client.connect.retry.interval</name><value>200</value></property>
  <property><name>ipc.client.connect.max.retries</name><value>50</value></property>
  <!-- The principal oozie may act for others. -->
  <property><name>hadoop.proxyuser.oozie.users</name><value>*</value></property>
  <property><name>hadoop.proxyuser.oozie.hosts</name><value>*</value></property>
  <property><name>fs.viewfs.mounttable.lab.link./scratch</name><value>hdfs://node1:8020/tmp</value></property>
  <property><name>hadoop.security.authentication</name><value>kerberos</value></property><!-- secured -->
  <property><name>hadoop.rpc.protection</name><value>privacy</value></property><!-- secured -->
</configuration>
