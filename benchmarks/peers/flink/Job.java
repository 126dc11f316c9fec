import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;

/** Runs the script named in SCRIPT on a Flink cluster inside this process, with the environment filled in. */
public final class Job {
  public static void main(String[] args) throws Exception {
    byte[] template = Files.readAllBytes(Path.of(System.getenv("SCRIPT")));
    String script =
        Pattern.compile("\\$\\{(\\w+)}")
            .matcher(new String(template, StandardCharsets.UTF_8))
            .replaceAll(name -> Matcher.quoteReplacement(System.getenv(name.group(1))));

    // SET belongs to the SQL client, so here the settings go in as configuration.
    Matcher settings = Pattern.compile("(?m)^SET '(.*)' = '(.*)';$").matcher(script);
    Configuration configuration = new Configuration();
    while (settings.find()) {
      configuration.setString(settings.group(1), settings.group(2));
    }

    TableEnvironment tables = TableEnvironment.create(configuration);
    TableResult last = null;
    for (String statement : settings.replaceAll("").strip().split(";\n\n")) {
      last = tables.executeSql(statement);
    }
    last.await();
  }
}
