<configuration>
  <property><name>dfs.replication</name><value>1</value></property>
  <property><name>dfs.namenode.safemode.extension</name><value>0</value></property>
  <!-- Lets a test get several blocks out of a small file. -->
  <property><name>dfs.namenode.fs-limits.min-block-size</name><value>512</value></property>
  <!-- Closing a file otherwise often sleeps 400 ms. -->
  <property><name>dfs.client.block.write.locateFollowingBlock.initial.delay.ms</name><value>20</value></property>
  <property><name>dfs.client.block.write.locateFollowingBlock.retries</name><value>10</value></property>
  <property><name>dfs.block.access.token.enable</name><value>true</value></property><!-- secured -->
  <property><name>dfs.namenode.keytab.file</name><value>@LAB@/kerberos/daemons.keytab</value></property><!-- secured -->
  <property><name>dfs.namenode.kerberos.principal</name><value>hdfs/_HOST@LAB</value></property><!-- secured -->
  <property><name>dfs.datanode.keytab.file</name><value>@LAB@/kerberos/daemons.keytab</value></property><!-- secured -->
  <property><name>dfs.datanode.kerberos.principal</name><value>hdfs/_HOST@LAB</value></property><!-- secured -->
  <property><name>dfs.web.authentication.kerberos.keytab</name><value>@LAB@/kerberos/daemons.keytab</value></property><!-- secured -->
  <property><name>dfs.web.authentication.kerberos.principal</name><value>HTTP/_HOST@LAB</value></property><!-- secured -->
  <property><name>dfs.data.transfer.protection</name><value>privacy</value></property><!-- secured -->
  <property><name>dfs.encrypt.data.transfer.cipher.suites</name><value>AES/CTR/NoPadding</value></property><!-- secured -->
  <property><name>ignore.secure.ports.for.testing</name><value>true</value></property><!-- secured -->
  <!-- A key store in a file stands in for a KMS. Clients hear of it only from the NameNode. -->
  <property><name>hadoop.security.key.provider.path</name><value>jceks://file@LAB@/keys.jceks</value></property><!-- daemons -->
  <!-- Clients also know the NameNode as a name service, whose first address does not answer. -->
  <property><name>dfs.nameservices</name><value>lab</value></property><!-- clients -->
  <property><name>dfs.ha.namenodes.lab</name><value>down, up</value></property><!-- clients -->
  <property><name>dfs.namenode.rpc-address.lab.down</name><value>node1:8021</value></property><!-- clients -->
  <property><name>dfs.namenode.rpc-address.lab.up</name><value>node1:8020</value></property><!-- clients -->
  <property><name>dfs.client.failover.proxy.provider.lab</name><value>org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider</value></property><!-- clients -->
</configuration>
